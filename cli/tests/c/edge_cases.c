/* Two ranks that do something awkward, named by the argument. The parent is rank 0. */
#define _GNU_SOURCE
#include "pair.h"

#include <assert.h>
#include <poll.h>
#include <signal.h>
#include <time.h>

#include <rdma/fi_rma.h>

static struct side s;
static uint64_t word;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void await(struct fid_cq *cq)
{
	struct fi_cq_data_entry entry;
	ssize_t result;

	while ((result = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		;
	CHECK(result);
}

/* From the child to the parent. */
static void transfer(void *buffer, size_t len)
{
	if (s.rank == 0)
		CHECK(fi_recv(s.ep, buffer, len, NULL, FI_ADDR_UNSPEC, NULL));
	else
		CHECK(fi_send(s.ep, buffer, len, NULL, s.peer, NULL));
	await(s.rank ? s.tx_cq : s.rx_cq);
}

static void crash(void)
{
	if (s.rank == 1)
		raise(SIGSEGV);
	transfer(&word, 8);
}

static void exit_early(void)
{
	if (s.rank == 0)
		exit(3);
	CHECK(fi_recv(s.ep, &word, 8, NULL, FI_ADDR_UNSPEC, NULL));
	await(s.rx_cq);
}

/* Overwrites the mailbox, as a stray pointer might. */
static void scribble(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512], *start, *end;

	while (s.rank == 1 && fgets(line, sizeof line, maps))
		if (strstr(line, "/memfd:mailbox") && sscanf(line, "%p-%p", (void **)&start, (void **)&end) == 2)
			memset(start, 0xa5, end - start);
	transfer(&word, 8);
}

static void bad_pointer(void)
{
	transfer(s.rank ? (void *)8 : &word, 8);
}

/* Children that use what they inherited, and children that become other programs. */
static void forks(void)
{
	int status;

	if (fork() == 0)
		_exit(fi_inject(s.ep, &word, 8, s.peer) == -FI_EINVAL ? 0 : 1);
	assert(wait(&status) > 0 && status == 0 && system("true") == 0);
	transfer(&word, 8);
}

static void huge(void)
{
	size_t len = (size_t)256 << 20;
	char *buffer = calloc(1, len);

	if (s.rank == 1)
		buffer[0] = buffer[len / 2] = buffer[len - 1] = 7;
	transfer(buffer, len);
	assert(buffer[0] == 7 && buffer[len / 2] == 7 && buffer[len - 1] == 7);
}

static void send_pid(void)
{
	word = getpid();
	transfer(&word, 8);
}

static void deadlock(void)
{
	struct fi_cq_data_entry entry;

	CHECK(fi_recv(s.ep, &word, 8, NULL, FI_ADDR_UNSPEC, NULL));
	fi_cq_sread(s.rx_cq, &entry, 1, NULL, -1);
}

/* One rank waits in libfabric and the other for its input, until they are killed. */
static void linger(void)
{
	printf("%d\n", getpid());
	fflush(stdout);
	char token = 0;

	swap(&s, &token, &token, 1);
	if (s.rank == 1)
		getchar();
	deadlock();
}

/* Waits that end by themselves: by a count, and by the clock with and without sleeps. */
static void give_up(void)
{
	struct fi_cq_data_entry entry;

	for (int poll = 0; poll < 1000000; poll++)
		assert(fi_cq_read(s.rx_cq, &entry, 1) == -FI_EAGAIN);
	for (double end = now() + 30; now() < end;)
		fi_cq_read(s.rx_cq, &entry, 1);
	for (double end = now() + 0.1; now() < end; usleep(1000))
		fi_cq_read(s.rx_cq, &entry, 1);
	double start = now();

	usleep(200000);
	assert(now() - start > 0.1999 && now() - start < 0.2001);
}

/* Reads that time out take their timeouts and no more, and a long loop of them still ends soon. */
static void tick(void)
{
	struct fi_cq_data_entry entry;
	double start = now();

	for (int round = 0; round < 100; round++)
		assert(fi_cq_sread(s.rx_cq, &entry, 1, NULL, 10) == -FI_EAGAIN);
	assert(now() - start > 0.999 && now() - start < 1.001);
	for (int round = 0; now() - start < 100; round++)
		assert(fi_cq_sread(s.rx_cq, &entry, 1, NULL, 1) == -FI_EAGAIN && round < 20000);
}

static void time_out(void)
{
	struct fi_cq_data_entry entry;

	if (s.rank == 1)
		exit(0);
	CHECK(fi_recv(s.ep, &word, 8, NULL, FI_ADDR_UNSPEC, NULL));
	fi_cq_sread(s.rx_cq, &entry, 1, NULL, 5000);
	exit(4);
}

/* Nothing reaches either rank for its first 3 s. */
static void start_late(void)
{
	struct fi_cq_data_entry entry;

	fi_cq_sread(s.rx_cq, &entry, 1, NULL, 3000);
	transfer(&word, 8);
}

/* The parent watches its memory and calls nothing. */
static void spin(void)
{
	struct fid_mr *region;
	uint64_t one = 1;

	CHECK(fi_mr_reg(s.domain, &word, 8, FI_REMOTE_WRITE, 0, 1, 0, &region, NULL));
	transfer(&word, 8);
	if (s.rank == 1)
		CHECK(fi_inject_write(s.ep, &one, 8, s.peer, 0, 1));
	else
		while (!*(volatile uint64_t *)&word)
			;
}

/* The child computes for a second of CPU time first. */
static void compute(void)
{
	/* Volatile, or the compiler leaves only a spin on clock(). */
	volatile uint64_t state = 0;

	while (s.rank == 1 && clock() < CLOCKS_PER_SEC)
		for (int step = 0; step < 1000000; step++)
			state = state * 6364136223846793005u + 1;
	transfer(&word, 8);
}

/* A wait that never ends, with long sleeps between its polls. */
static void doze(void)
{
	struct fi_cq_data_entry entry;

	if (s.rank == 1)
		exit(0);
	while (fi_cq_read(s.rx_cq, &entry, 1) == -FI_EAGAIN)
		sleep(2);
}

/* A loop that counts its rounds gets the time that it sleeps, however much goes on meanwhile. */
static void count_rounds(void)
{
	struct fi_cq_data_entry entry;

	for (int sent = 0; s.rank == 1 && sent < 100; sent++)
		transfer(&word, 8);
	double start = now();

	for (int round = 0; s.rank == 0 && round < 200; round++) {
		fi_cq_read(s.rx_cq, &entry, 1);
		usleep(1000);
	}
	assert(s.rank == 1 || (now() - start >= 0.2 && now() - start < 0.201));
}

/* A rank that its descriptor wakes finds the clock moved and the entry there. */
static void wake_on_fd(void)
{
	struct pollfd ready = { .events = POLLIN };
	struct fi_cq_data_entry entry;

	CHECK(fi_control(&s.rx_cq->fid, FI_GETWAIT, &ready.fd));
	for (int round = 0; round < 1000; round++) {
		CHECK(fi_recv(s.ep, &word, 8, NULL, FI_ADDR_UNSPEC, NULL));
		if (s.rank == 0)
			CHECK(fi_inject(s.ep, &word, 8, s.peer));
		assert(fi_cq_read(s.rx_cq, &entry, 1) == -FI_EAGAIN);
		double start = now();

		assert(poll(&ready, 1, -1) == 1 && now() > start && fi_cq_read(s.rx_cq, &entry, 1) == 1);
		if (s.rank == 1)
			CHECK(fi_inject(s.ep, &word, 8, s.peer));
	}
}

/* An address vector that leaves its type open is told the one that it got. */
static void open_type(void)
{
	struct fi_av_attr attr = { .type = FI_AV_UNSPEC };
	struct fid_domain *domain;
	struct fid_av *av;

	s.info->domain_attr->av_type = s.rank ? FI_AV_MAP : FI_AV_TABLE;
	CHECK(fi_domain(s.fabric, s.info, &domain, NULL));
	CHECK(fi_av_open(domain, &attr, &av, NULL));
	assert(attr.type == s.info->domain_attr->av_type);
}

enum { FLIGHT_BYTES = 1 << 16, FLIGHTS = 8 };

/* Leaves receives and sends unfinished on both ranks, in the buffer that it returns. */
static char *take_off(void)
{
	char *buffer = calloc(2 * FLIGHTS, FLIGHT_BYTES), *next = buffer, token = 0;

	transfer(&word, 8);
	for (int flight = 0; flight < FLIGHTS; flight++, next += 2 * FLIGHT_BYTES) {
		CHECK(fi_recv(s.ep, next, FLIGHT_BYTES, NULL, FI_ADDR_UNSPEC, NULL));
		CHECK(fi_send(s.ep, next + FLIGHT_BYTES, FLIGHT_BYTES, NULL, s.peer, NULL));
	}
	swap(&s, &token, &token, 1);
	return buffer;
}

static void outlast_peer(void)
{
	struct fi_cq_data_entry entry;
	int status;

	while (fi_cq_sread(s.rx_cq, &entry, 1, NULL, 10) > 0)
		;
	assert(wait(&status) > 0 && status == 0);
	exit(0);
}

/* valgrind cannot see the launcher's writes, so the child looks for them itself. */
static void close_in_flight(void)
{
	char *buffer = take_off();

	if (s.rank == 0)
		outlast_peer();
	CHECK(fi_close(&s.ep->fid));
	memset(buffer, 7, 2 * FLIGHTS * FLIGHT_BYTES);
	usleep(100000);
	assert(buffer[0] == 7 && !memcmp(buffer, buffer + 1, 2 * FLIGHTS * FLIGHT_BYTES - 1));
	free(buffer);
	struct fid *rest[] = { &s.tx_cq->fid, &s.rx_cq->fid, &s.av->fid, &s.domain->fid, &s.fabric->fid };

	for (size_t index = 0; index < sizeof rest / sizeof *rest; index++)
		CHECK(fi_close(rest[index]));
	fi_freeinfo(s.info);
	exit(0);
}

static void exit_in_flight(void)
{
	take_off();
	if (s.rank == 0)
		outlast_peer();
	exit(0);
}

/* Shows that valgrind watches the provider's own accesses. */
static void read_into_freed(void)
{
	void *volatile entry = malloc(sizeof(struct fi_cq_data_entry));

	free(entry);
	CHECK(fi_recv(s.ep, &word, 8, NULL, FI_ADDR_UNSPEC, NULL));
	CHECK(fi_inject(s.ep, &word, 8, s.peer));
	CHECK(fi_cq_sread(s.rx_cq, entry, 1, NULL, -1));
}

#define CASE(name) { #name, name }
static const struct { const char *name; void (*run)(void); } cases[] = {
	CASE(crash), CASE(exit_early), CASE(scribble), CASE(bad_pointer), CASE(forks), CASE(huge),
	CASE(send_pid), CASE(deadlock), CASE(linger), CASE(give_up), CASE(spin), CASE(compute),
	CASE(time_out), CASE(doze), CASE(count_rounds), CASE(close_in_flight), CASE(exit_in_flight),
	CASE(read_into_freed), CASE(wake_on_fd), CASE(open_type), CASE(tick), CASE(start_late),
};

int main(int argc, char **argv)
{
	for (size_t index = 0; argc == 2 && index < sizeof cases / sizeof *cases; index++) {
		if (strcmp(argv[1], cases[index].name))
			continue;
		struct fi_info *hints = fi_allocinfo();

		s = fork_pair();
		hints->caps = FI_MSG | FI_RMA;
		open_side(&s, hints, FI_WAIT_UNSPEC, 0);
		cases[index].run();
		return leave(&s);
	}
	return 2;
}
