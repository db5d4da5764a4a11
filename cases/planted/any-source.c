/* Three senders race three messages each to MPI_ANY_SOURCE. Prints the senders in the order in
 * which they won, and fails if one sender's messages pass each other. */
#include <mpi.h>
#include <stdio.h>

enum { SIZE = 4, MESSAGES = 3 };

int main(int argc, char **argv) {
    int rank, next[SIZE] = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int number = 0; rank > 0 && number < MESSAGES; number++)
        MPI_Send(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    for (int turn = 0; rank == 0 && turn < (SIZE - 1) * MESSAGES; turn++) {
        int number;
        MPI_Status status;
        MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
        if (number != next[status.MPI_SOURCE]++)
            MPI_Abort(MPI_COMM_WORLD, 1);
        printf("%d", status.MPI_SOURCE);
    }
    if (rank == 0)
        putchar('\n');
    return MPI_Finalize();
}
