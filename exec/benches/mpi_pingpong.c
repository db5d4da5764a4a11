/* Ranks 0 and 1 make so many round trips with 64 bytes, while the others wait in a barrier. Rank 0
 * prints the wall time of one message, in nanoseconds. */
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Under `muslin exec` every clock is virtual, but the kernel still stamps files with the real time. */
static double wall_time(void)
{
	FILE *file = tmpfile();
	struct stat status;

	fstat(fileno(file), &status);
	fclose(file);
	return status.st_mtim.tv_sec * 1e9 + status.st_mtim.tv_nsec;
}

static void bounce(int rank, int round_trips)
{
	char bytes[64] = "";

	for (int count = 0; count < 2 * round_trips; count++) {
		if (count % 2 == rank)
			MPI_Send(bytes, sizeof bytes, MPI_CHAR, !rank, 0, MPI_COMM_WORLD);
		else
			MPI_Recv(bytes, sizeof bytes, MPI_CHAR, !rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
}

int main(int argc, char **argv)
{
	int rank, round_trips = atoi(argv[1]);

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	if (rank < 2) {
		bounce(rank, 1000);
		double start = wall_time();

		bounce(rank, round_trips);
		if (rank == 0)
			printf("%.0f\n", (wall_time() - start) / (2 * round_trips));
	}
	MPI_Barrier(MPI_COMM_WORLD);
	return MPI_Finalize();
}
