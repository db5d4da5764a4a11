// Each rank waits for a message that nobody sends.
#include <mpi.h>

namespace solver {
struct Halo {
	void exchange(int peer)
	{
		double edge;

		MPI_Recv(&edge, 1, MPI_DOUBLE, peer, 5, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	}
};
}

int main(int argc, char **argv)
{
	int rank;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	solver::Halo().exchange(1 - rank);
	return MPI_Finalize();
}
