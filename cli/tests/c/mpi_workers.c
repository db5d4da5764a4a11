/* Every rank but 0 has three workers, each of which asks rank 0 for two tickets. Rank 0 prints who
 * got each. */
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>

enum { WORKERS = 3, TICKETS = 2 };

static void *work(void *number)
{
	int tag = *(int *)number, ticket, last = -1;

	for (int count = 0; count < TICKETS; count++) {
		MPI_Sendrecv(NULL, 0, MPI_INT, 0, tag, &ticket, 1, MPI_INT, 0, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
		assert(ticket > last);
		last = ticket;
	}
	return NULL;
}

int main(void)
{
	int rank, ranks, granted, numbers[WORKERS];
	pthread_t workers[WORKERS];
	MPI_Status asker;

	MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &granted);
	assert(granted == MPI_THREAD_MULTIPLE);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	for (int ticket = 0; rank == 0 && ticket < (ranks - 1) * WORKERS * TICKETS; ticket++) {
		MPI_Recv(NULL, 0, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &asker);
		MPI_Send(&ticket, 1, MPI_INT, asker.MPI_SOURCE, asker.MPI_TAG, MPI_COMM_WORLD);
		printf("%d.%d\n", asker.MPI_SOURCE, asker.MPI_TAG);
	}
	for (int index = 0; rank != 0 && index < WORKERS; index++) {
		numbers[index] = index;
		pthread_create(&workers[index], NULL, work, &numbers[index]);
	}
	for (int index = 0; rank != 0 && index < WORKERS; index++)
		pthread_join(workers[index], NULL);
	return MPI_Finalize();
}
