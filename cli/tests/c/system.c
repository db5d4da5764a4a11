/*
 * Each case uses one part of the system as threaded programs do, and asserts what Linux would give.
 * It prints what is left to chance. Every case also runs as it is, outside `muslin exec`.
 */
#define _GNU_SOURCE
#include "pair.h"

#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <sys/auxv.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/uio.h>
#include <time.h>
#include <x86intrin.h>

enum { MS = 1000000, BIG = 3 << 20 };

static volatile sig_atomic_t caught;
static int fds[2];

static double now_ms(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

/* Real time may be late by any amount, and virtual time by next to none. */
static void assert_took(double start, double ms)
{
	double took = now_ms() - start;

	assert(took >= ms - 0.01 && (!getenv("MUSLIN_EXEC") || took < ms + 15));
}

static pthread_t start(void *(*body)(void *), void *argument)
{
	pthread_t thread;

	assert(pthread_create(&thread, NULL, body, argument) == 0);
	return thread;
}

static void note(int signal) { caught++; }

static void handle(int signal, int flags)
{
	assert(sigaction(signal, &(struct sigaction){ .sa_handler = note, .sa_flags = flags }, NULL) == 0);
}

static void ring_in(int ms)
{
	assert(setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = ms * 1000 }, NULL) == 0);
}

static void assert_child_succeeds(void)
{
	int status;

	assert(wait(&status) > 0 && status == 0);
}

static void *drain(void *unused)
{
	static char chunk[5000];
	long total = 0;

	for (ssize_t len; (len = read(fds[0], chunk, sizeof chunk)) > 0; total += len)
		assert(chunk[0] == (char)(total / 4096));
	return (void *)total;
}

/* A blocking write moves all its bytes, in order, however small the pipe or socket. */
static void big_writes(void)
{
	static char bytes[BIG];
	struct iovec parts[] = { { bytes, 100000 }, { bytes, 0 }, { bytes + 100000, BIG - 100000 } };
	void *total;

	for (int at = 0; at < BIG; at++)
		bytes[at] = at / 4096;
	for (int round = 0; round < 3; round++) {
		assert((round ? socketpair(AF_UNIX, SOCK_STREAM, 0, fds) : pipe(fds)) == 0);
		pthread_t reader = start(drain, NULL);

		assert((round < 2 ? writev(fds[1], parts, 3) : send(fds[1], bytes, BIG, 0)) == BIG);
		assert(!(fcntl(fds[1], F_GETFL) & O_NONBLOCK));
		close(fds[1]);
		assert(pthread_join(reader, &total) == 0 && total == (void *)BIG);
	}
}

static void *write_later(void *unused)
{
	usleep(30000);
	assert(write(fds[1], "12345678", 8) == 8);
	return NULL;
}

static void signals_interrupt_calls(void)
{
	struct timespec left;
	char bytes[8];
	double began = now_ms();

	handle(SIGALRM, 0);
	assert(pipe(fds) == 0);
	ring_in(20);
	assert(read(fds[0], bytes, 8) == -1 && errno == EINTR && caught == 1);
	assert_took(began, 20);
	ring_in(20);
	assert(nanosleep(&(struct timespec){ 5 }, &left) == -1 && errno == EINTR && left.tv_sec == 4);
	handle(SIGALRM, SA_RESTART);
	ring_in(10);
	pthread_t writer = start(write_later, NULL);

	assert(read(fds[0], bytes, 8) == 8 && caught == 3);
	pthread_join(writer, NULL);
	ring_in(10);
	assert(poll(NULL, 0, -1) == -1 && errno == EINTR);
	assert(alarm(100) == 0 && alarm(0) == 100);
}

static void *await_signal(void *unused)
{
	pause();
	return NULL;
}

static void signal_masks(void)
{
	struct signalfd_siginfo info;
	struct epoll_event event;
	sigset_t set, none;

	sigemptyset(&none);
	set = none;
	sigaddset(&set, SIGALRM);
	handle(SIGALRM, 0);
	handle(SIGUSR1, 0);
	sigprocmask(SIG_BLOCK, &set, NULL);
	ring_in(5);
	assert(ppoll(NULL, 0, NULL, &none) == -1 && errno == EINTR && caught == 1);
	ring_in(5);
	assert(epoll_pwait(epoll_create1(0), &event, 1, -1, &none) == -1 && errno == EINTR && caught == 2);
	ring_in(5);
	assert(sigsuspend(&none) == -1 && caught == 3);
	ring_in(5);
	assert(sigwaitinfo(&set, NULL) == SIGALRM && caught == 3);
	ring_in(5);
	assert(read(signalfd(-1, &set, 0), &info, sizeof info) == sizeof info && info.ssi_signo == SIGALRM);
	assert(sigtimedwait(&set, NULL, &(struct timespec){ 0, 5 * MS }) == -1 && errno == EAGAIN);

	pthread_t waiter = start(await_signal, NULL), cancelled = start(await_signal, NULL);

	usleep(50000);
	assert(pthread_kill(waiter, SIGUSR1) == 0 && pthread_join(waiter, NULL) == 0 && caught == 4);
	assert(pthread_cancel(cancelled) == 0 && pthread_join(cancelled, NULL) == 0);
}

static void post(union sigval value) { sem_post(value.sival_ptr); }

static void timers(void)
{
	struct itimerspec every = { { 0, 20 * MS }, { 0, 20 * MS } }, left;
	struct timeval timeout = { 5 };
	int timer = timerfd_create(CLOCK_MONOTONIC, 0);
	double began = now_ms();
	uint64_t count;
	fd_set set;

	assert(timerfd_settime(timer, 0, &every, NULL) == 0);
	assert(read(timer, &count, 8) == 8 && count >= 1);
	assert_took(began, 20);
	usleep(70000);
	assert(read(dup(timer), &count, 8) == 8 && count >= 3);
	assert(timerfd_gettime(timer, &left) == 0 && left.it_interval.tv_nsec == 20 * MS);
	FD_ZERO(&set);
	FD_SET(timer, &set);
	assert(select(timer + 1, &set, NULL, NULL, &timeout) == 1 && FD_ISSET(timer, &set) && timeout.tv_sec == 4);
	close(timer);

	static sem_t rung;
	struct sigevent event = { .sigev_notify = SIGEV_THREAD, .sigev_value.sival_ptr = &rung };
	timer_t id;

	sem_init(&rung, 0, 0);
	event.sigev_notify_function = post;
	began = now_ms();
	assert(timer_create(CLOCK_REALTIME, &event, &id) == 0 && timer_settime(id, 0, &every, NULL) == 0);
	for (int round = 0; round < 3; round++)
		sem_wait(&rung);
	assert_took(began, 60);
	assert(timer_delete(id) == 0);
}

static void event_descriptors(void)
{
	struct epoll_event event = { .events = EPOLLIN };
	int inner = epoll_create1(0), outer = epoll_create1(0);
	double began = now_ms();
	eventfd_t value;

	fds[1] = eventfd(0, 0);
	assert(epoll_ctl(inner, EPOLL_CTL_ADD, fds[1], &event) == 0 && epoll_ctl(outer, EPOLL_CTL_ADD, inner, &event) == 0);
	/* The launcher keeps a descriptor of its own in each process, which this must leave alone. */
	syscall(SYS_close_range, fds[1] + 1, ~0u, 0);
	for (int fd = fds[1] + 1; fd < 1024; fd++)
		close(fd);
	pthread_t writer = start(write_later, NULL);

	assert(epoll_wait(outer, &event, 1, 10000) == 1 && eventfd_read(fds[1], &value) == 0);
	assert_took(began, 30);
	pthread_join(writer, NULL);
}

static void *become_true(void *unused)
{
	execlp("true", "true", NULL);
	abort();
}

static void *outlive_main(void *main_thread)
{
	pthread_join((pthread_t)main_thread, NULL);
	exit(0);
}

static void children(void)
{
	siginfo_t info;
	int status;
	pid_t child;

	assert(WEXITSTATUS(system("sleep 0.05; exit 3")) == 3);
	assert(posix_spawnp(&child, "no-such-program", NULL, NULL, (char *[]){ "x", NULL }, environ) == ENOENT);
	if (fork() == 0)
		pthread_join(start(become_true, NULL), NULL);
	assert_child_succeeds();
	if (fork() == 0) {
		start(outlive_main, (void *)pthread_self());
		pthread_exit(NULL);
	}
	assert_child_succeeds();
	for (int round = 0; round < 2; round++) {
		if ((child = fork()) == 0)
			pthread_join(start(await_signal, NULL), NULL);
		usleep(10000);
		assert(waitpid(child, &status, WNOHANG) == 0 && kill(child, round ? SIGKILL : SIGTERM) == 0);
		assert(waitid(P_PID, child, &info, WEXITED) == 0 && info.si_status == (round ? SIGKILL : SIGTERM));
	}
	if ((child = fork()) == 0)
		exit(usleep(20000));
	assert(kill(child, SIGSTOP) == 0 && usleep(50000) == 0 && waitpid(child, &status, WNOHANG) == 0);
	assert(kill(child, SIGCONT) == 0);
	assert_child_succeeds();
}

/* A shared semaphore, a lock whose owner dies, a file lock and a named pipe. */
static void between_processes(void)
{
	struct { sem_t ready; pthread_mutex_t lock; } *shared =
		mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	char folder[] = "/tmp/system-XXXXXX", byte;
	pthread_mutexattr_t attr;

	assert(mkdtemp(folder) && chdir(folder) == 0 && mkfifo("pipe", 0600) == 0);
	sem_init(&shared->ready, 1, 0);
	pthread_mutexattr_init(&attr);
	pthread_mutexattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_mutexattr_setrobust(&attr, PTHREAD_MUTEX_ROBUST);
	pthread_mutex_init(&shared->lock, &attr);
	if (fork() == 0) {
		int file = open(".", O_RDONLY);

		assert(flock(file, LOCK_EX) == 0 && pthread_mutex_lock(&shared->lock) == 0);
		sem_post(&shared->ready);
		usleep(10000);
		close(file);
		assert(write(open("pipe", O_WRONLY), "x", 1) == 1);
		_exit(usleep(10000));
	}
	sem_wait(&shared->ready);
	assert(flock(open(".", O_RDONLY), LOCK_EX) == 0);
	assert(read(open("pipe", O_RDONLY), &byte, 1) == 1);
	assert(pthread_mutex_lock(&shared->lock) == EOWNERDEAD);
	assert_child_succeeds();
	assert(unlink("pipe") == 0 && rmdir(folder) == 0);
}

static void tcp(void)
{
	struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) }, own, seen;
	struct sockaddr *at = (struct sockaddr *)&address;
	int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0), one = 1;
	socklen_t len = sizeof address;
	char bytes[16];

	assert(bind(listener, at, len) == 0 && getsockname(listener, at, &len) == 0 && listen(listener, 1) == 0);
	assert(bind(socket(AF_INET, SOCK_STREAM, 0), at, len) == -1 && errno == EADDRINUSE);
	assert(setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &one, sizeof one) == 0 && connect(client, at, len) == 0);
	fds[1] = accept(listener, (struct sockaddr *)&seen, &len);
	assert(getsockname(client, (struct sockaddr *)&own, &len) == 0 && !memcmp(&own, &seen, len));
	assert(getpeername(client, (struct sockaddr *)&seen, &len) == 0 && !memcmp(&address, &seen, len));
	assert(write(fds[1], "12345678", 8) == 8);
	pthread_t writer = start(write_later, NULL);

	assert(recv(client, bytes, 16, MSG_WAITALL) == 16 && pthread_join(writer, NULL) == 0);
	double began = now_ms();

	setsockopt(client, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 0, 40000 }, sizeof(struct timeval));
	assert(read(client, bytes, 1) == -1 && errno == EAGAIN);
	assert_took(began, 35);
	/* One write to a closed peer still succeeds. */
	assert(close(fds[1]) == 0 && read(client, bytes, 1) == 0 && write(client, "x", 1) == 1);
	assert(close(listener) == 0);
	assert(connect(socket(AF_INET, SOCK_STREAM, 0), at, len) == -1 && errno == ECONNREFUSED);
	printf("port %d\n", ntohs(address.sin_port));
}

static atomic_int turn, lock;
static pthread_spinlock_t spin_lock;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

/* Waits for its turn in another way each time. */
static void *take_turns(void *first)
{
	static unsigned phase, wraps;

	for (int mine = (long)first; mine < 24; mine += 2) {
		for (int seen = -1; seen != mine;) {
			switch (mine / 2 % 6) {
			case 0: seen = turn; break;
			case 1: pthread_mutex_lock(&mutex); seen = turn; pthread_mutex_unlock(&mutex); break;
			case 2: pthread_spin_lock(&spin_lock); seen = turn; pthread_spin_unlock(&spin_lock); break;
			case 3: while (atomic_exchange(&lock, 1)) _mm_pause(); seen = turn; lock = 0; break;
			case 4: seen = turn; if (!((*(volatile unsigned *)&phase)++ & 15)) *(volatile unsigned *)&wraps = 1; break;
			default: sched_yield(); seen = turn;
			}
		}
		while (atomic_exchange(&lock, 1))
			;
		turn = mine + 1;
		lock = 0;
	}
	return NULL;
}

static void spins(void)
{
	pthread_spin_init(&spin_lock, 0);
	pthread_t other = start(take_turns, (void *)1);

	take_turns(0);
	pthread_join(other, NULL);
	printf("%.6f ms\n", now_ms());
}

static void *raise_flag(void *unused)
{
	usleep(1000);
	turn = 1;
	return NULL;
}

static void counting_spin(void)
{
	pthread_t other = start(raise_flag, NULL);
	long rounds = 0;

	while (!turn)
		rounds++;
	pthread_join(other, NULL);
	printf("%ld rounds\n", rounds);
}

/* A bounded loop is no spin, so it must run to its end before the other thread gets a turn. */
static void bounded_spin(void)
{
	pthread_t other = start(raise_flag, NULL);
	long rounds = 0;

	while (!turn && rounds < 100000000)
		rounds++;
	pthread_join(other, NULL);
	printf("%ld rounds\n", rounds);
}

static void open_mp(void)
{
	char order[41] = "";
	int next = 0;

#pragma omp parallel num_threads(4)
	for (int round = 0; round < 10; round++) {
#pragma omp critical
		order[next++] = 'a' + (gettid() != getpid());
#pragma omp barrier
	}
	assert(next == 40);
	puts(order);
}

static void chance(void)
{
	unsigned long drawn, from_device;
	struct timespec raw, cpu;
	struct rusage usage;
	unsigned core;

	assert(getrandom(&drawn, 8, 0) == 8 && read(open("/dev/urandom", O_RDONLY), &from_device, 8) == 8);
	assert(syscall(SYS_clock_gettime, CLOCK_REALTIME, &raw) == 0 && labs(raw.tv_sec - time(NULL)) <= 1);
	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &cpu);
	getrusage(RUSAGE_SELF, &usage);
	printf("%lx %lx %lx %u %ld %ld %ld %llu %d\n", drawn, from_device, *(long *)getauxval(AT_RANDOM), arc4random(),
	       raw.tv_sec, cpu.tv_nsec, usage.ru_utime.tv_usec, __rdtscp(&core), sched_getcpu());
	for (unsigned long long end = __rdtsc() + 100000000; __rdtsc() < end;)
		;
}

#define CASE(name) { #name, name }
static const struct { const char *name; void (*run)(void); } cases[] = {
	CASE(big_writes), CASE(signals_interrupt_calls), CASE(signal_masks), CASE(timers),
	CASE(event_descriptors), CASE(children), CASE(between_processes), CASE(tcp), CASE(spins),
	CASE(counting_spin), CASE(bounded_spin), CASE(open_mp), CASE(chance),
};

int main(int argc, char **argv)
{
	for (size_t index = 0; argc == 2 && index < sizeof cases / sizeof *cases; index++) {
		if (strcmp(argv[1], cases[index].name))
			continue;
		/* A job must open an endpoint, and only a rank's threads are held up by the seed. */
		if (getenv("MUSLIN_EXEC")) {
			struct side side = fork_pair();

			open_side(&side, fi_allocinfo(), FI_WAIT_NONE, 0);
			if (side.rank == 1)
				return 0;
			assert_child_succeeds();
		}
		cases[index].run();
		return 0;
	}
	return 2;
}
