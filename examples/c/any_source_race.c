/* Each rank sends three messages to rank 0, which prints the order in which they matched. */
#include <mpi.h>
#include <stdio.h>

enum { MESSAGES = 3 };

int main(int argc, char **argv)
{
	int rank, size;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Barrier(MPI_COMM_WORLD);
	double start = MPI_Wtime();

	if (rank == 0) {
		printf("order:");
		for (int count = 0; count < MESSAGES * (size - 1); count++) {
			MPI_Status status;
			int number;

			MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, &status);
			printf(" %d.%d", status.MPI_SOURCE, number);
		}
		printf("\ntime: %.3f us\n", (MPI_Wtime() - start) * 1e6);
	} else {
		for (int number = 0; number < MESSAGES; number++)
			MPI_Send(&number, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
	}
	return MPI_Finalize();
}
