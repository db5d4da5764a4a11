/* Rank 0 collects a table from the other ranks, a row in each message. It posts every receive
 * before they start, so that no message is unexpected. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 300 };

static void collect(int workers)
{
	int count = workers * ROWS;
	double *table = calloc(count, sizeof *table), sum = 0;
	MPI_Request *requests = calloc(count, sizeof *requests);

	for (int i = 0; i < count; i++)
		MPI_Irecv(&table[i], 1, MPI_DOUBLE, 1 + i / ROWS, i % ROWS, MPI_COMM_WORLD, &requests[i]);
	MPI_Barrier(MPI_COMM_WORLD);
	for (int i = 0; i < count; i++) {
		MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
		sum += table[i];
	}
	printf("%d rows, with a sum of %.0f\n", count, sum);
	free(requests);
	free(table);
}

static void contribute(int rank)
{
	double value = rank;

	MPI_Barrier(MPI_COMM_WORLD);
	for (int row = 0; row < ROWS; row++)
		MPI_Send(&value, 1, MPI_DOUBLE, 0, row, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
	int rank, size;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (rank == 0)
		collect(size - 1);
	else
		contribute(rank);
	return MPI_Finalize();
}
