/* MPI jobs, correct and mistaken: `mpiexec -n N mpi_jobs JOB`. A correct one prints "JOB passed". */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ALL MPI_COMM_WORLD
#define NONE MPI_STATUS_IGNORE
#define REQUIRE(fact) ((fact) ? 0 : (fprintf(stderr, "untrue: %s\n", #fact), MPI_Abort(ALL, 3)))

static int me, ranks, left, right;
static char large[2][1 << 20];

static void shift(int len, int tag)
{
	char *out = memset(malloc(len), me, len), *in = calloc(len, 1);

	MPI_Sendrecv(out, len, MPI_CHAR, right, tag, in, len, MPI_CHAR, left, tag, ALL, NONE);
	REQUIRE(in[len - 1] == (char)left);
	free(out);
	free(in);
}

static void collectives(void)
{
	int sum, *out = calloc(ranks, sizeof(int)), *in = calloc(ranks, sizeof(int));

	for (int i = 0; i < ranks; i++)
		out[i] = me * ranks + i;
	MPI_Allreduce(&me, &sum, 1, MPI_INT, MPI_SUM, ALL);
	MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, ALL);
	REQUIRE(2 * sum == ranks * (ranks - 1));
	for (int i = 0; i < ranks; i++)
		REQUIRE(in[i] == i * ranks + me);
}

static void windows(void)
{
	int *cell, one = 1;
	MPI_Win window;

	MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, ALL, &cell, &window);
	*cell = 0;
	MPI_Win_fence(0, window);
	MPI_Accumulate(&one, 1, MPI_INT, right, 0, 1, MPI_INT, MPI_SUM, window);
	MPI_Win_fence(0, window);
	REQUIRE(*cell == 1);
	MPI_Win_free(&window);
}

static void *shifts(void *tag)
{
	for (int i = 0; i < 5; i++)
		shift(4, *(int *)tag);
	return NULL;
}

static void threads(void)
{
	pthread_t other;

	pthread_create(&other, NULL, shifts, &(int){ 1 });
	shifts(&(int){ 2 });
	pthread_join(other, NULL);
}

/* Also prints how many ranks share rank 0's host, and a window among them. */
static void everything(void)
{
	MPI_Comm host;
	MPI_Win window;
	int neighbours, *cell;

	shift(8, 0);
	shift(300000, 0);
	collectives();
	windows();
	MPI_Comm_split_type(ALL, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Comm_size(host, &neighbours);
	MPI_Win_allocate_shared(sizeof *cell, sizeof *cell, MPI_INFO_NULL, host, &cell, &window);
	MPI_Win_free(&window);
	if (!me)
		printf("%d on a host\n", neighbours);
}

/* Prints the whole milliseconds that a message and a remote read take, there and back. */
static void distance(void)
{
	int *cell, got;
	MPI_Win window;

	MPI_Win_allocate(sizeof *cell, sizeof *cell, MPI_INFO_NULL, ALL, &cell, &window);
	MPI_Win_lock_all(0, window);
	shift(8, 0);
	double start = MPI_Wtime();

	shift(8, 0);
	shift(8, 0);
	double middle = MPI_Wtime();

	MPI_Get(&got, 1, MPI_INT, right, 0, 1, MPI_INT, window);
	MPI_Win_flush(right, window);
	if (!me)
		printf("messages: %d\nwindow: %d\n", (int)(1e3 * (middle - start)), (int)(1e3 * (MPI_Wtime() - middle)));
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);
}

static void wrong_tag(void)
{
	if (me == 0)
		MPI_Send(large[0], 8, MPI_CHAR, 1, 70, ALL); /* sends 70 */
	if (me == 1)
		MPI_Recv(large[1], 8, MPI_CHAR, 0, 71, ALL, NONE); /* awaits 71 */
}

static void all_send_first(void)
{
	MPI_Send(large[0], sizeof large[0], MPI_CHAR, right, 0, ALL); /* sends first */
	MPI_Recv(large[1], sizeof large[1], MPI_CHAR, left, 0, ALL, NONE);
}

static void probe(void)
{
	if (me == 0)
		MPI_Send(large[0], 8, MPI_CHAR, 1, 0, ALL);
	if (me == 1) {
		MPI_Probe(0, 0, ALL, NONE);
		MPI_Recv(large[1], 8, MPI_CHAR, 0, 0, ALL, NONE);
	}
}

static void last_aborts(void)
{
	REQUIRE(me < ranks - 1); /* aborts */
}

static void sends_its_pid(void)
{
	int words[] = { 1, 2, 3, getpid() };

	if (me == 1)
		MPI_Send(words, 4, MPI_INT, 0, 0, ALL); /* sends its pid */
	if (me == 0)
		MPI_Recv(words, 4, MPI_INT, 1, 0, ALL, NONE);
}

int main(int argc, char **argv)
{
#define JOB(name) { #name, name }
	static const struct { const char *name; void (*run)(void); } jobs[] = {
		JOB(everything), JOB(collectives), JOB(windows), JOB(threads), JOB(distance), JOB(wrong_tag),
		JOB(all_send_first), JOB(probe), JOB(last_aborts), JOB(sends_its_pid),
	};
	int level;

	for (size_t i = 0; argc == 2 && i < sizeof jobs / sizeof *jobs; i++) {
		if (strcmp(argv[1], jobs[i].name))
			continue;
		MPI_Init_thread(&argc, &argv, jobs[i].run == threads ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
		MPI_Comm_rank(ALL, &me);
		MPI_Comm_size(ALL, &ranks);
		left = (me + ranks - 1) % ranks;
		right = (me + 1) % ranks;
		jobs[i].run();
		MPI_Barrier(ALL); /* last barrier */
		if (!me)
			printf("%s passed\n", argv[1]);
		return MPI_Finalize();
	}
	return 2;
}
