/* Two ranks, of which the parent does what the argument names: mostly something that never ends. */
#define _GNU_SOURCE
#include "pair.h"

#include <semaphore.h>
#include <signal.h>
#include <time.h>

static struct side s;
static volatile uint64_t word;

static void await(struct fid_cq *cq)
{
	struct fi_cq_data_entry entry;
	ssize_t result;

	while ((result = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN)
		;
	CHECK(result);
}

static void transfer(int from)
{
	if (s.rank == from)
		while (fi_send(s.ep, (void *)&word, 8, NULL, s.peer, NULL) == -FI_EAGAIN)
			fi_cq_read(s.tx_cq, NULL, 0);
	else
		CHECK(fi_recv(s.ep, (void *)&word, 8, NULL, FI_ADDR_UNSPEC, NULL));
	await(s.rank == from ? s.tx_cq : s.rx_cq);
}

static void long_sleeps(void)
{
	while (s.rank == 0 && !word)
		sleep(2); /* long_sleeps */
}

static void short_sleeps(void)
{
	while (s.rank == 0 && !word)
		usleep(1000); /* short_sleeps */
}

static void one_sleep(void)
{
	if (s.rank == 0)
		sleep(1000000); /* one_sleep */
}

static void polls_and_sleeps(void)
{
	struct fi_cq_data_entry entry;

	while (s.rank == 0 && fi_cq_read(s.rx_cq, &entry, 1) == -FI_EAGAIN) /* polls_and_sleeps */
		usleep(1000);
}

static void blocks(void)
{
	sem_t never;

	if (s.rank == 1)
		return;
	CHECK(fi_recv(s.ep, (void *)&word, 8, NULL, FI_ADDR_UNSPEC, NULL));
	sem_init(&never, 0, 0);
	sem_wait(&never); /* blocks */
}

static void computes(void)
{
	while (s.rank == 0)
		word = word * 6364136223846793005u + 1;
}

static void resends(void)
{
	while (s.rank == 0) {
		CHECK(fi_inject(s.ep, (void *)&word, 8, s.peer)); /* resends */
		usleep(5000);
	}
	pause();
}

/* This one ends: the child sleeps first, and then takes the message that the parent resends. */
static void resends_until_answered(void)
{
	struct fi_cq_data_entry entry;

	if (s.rank == 1) {
		sleep(3);
		transfer(0);
		transfer(1);
		return;
	}
	CHECK(fi_recv(s.ep, (void *)&word, 8, NULL, FI_ADDR_UNSPEC, NULL));
	do {
		CHECK(fi_inject(s.ep, "resent", 6, s.peer));
		usleep(5000);
	} while (fi_cq_read(s.rx_cq, &entry, 1) == -FI_EAGAIN);
}

/* This one ends, after five minutes of virtual time. */
static void sleeps_and_goes_on(void)
{
	for (int round = 0; s.rank == 0 && round < 300; round++)
		sleep(1);
	transfer(0);
}

static void ping_pong(void)
{
	for (;; word++) {
		transfer(0);
		transfer(1);
		if (s.rank == 0 && word == 100) {
			puts("going");
			fflush(stdout);
		}
	}
}

/* This one ends, and what it sends depends on its input. */
static void sends_input(void)
{
	if (s.rank == 0 && scanf("%lu", (unsigned long *)&word) != 1)
		exit(3);
	transfer(0);
	if (s.rank == 1)
		printf("%lu\n", word);
}

/* The parent reaps its child at once, and does not say how it ended. */
static void child_is_killed(void)
{
	transfer(0);
	if (s.rank == 1)
		raise(SIGKILL);
	wait(NULL);
	exit(1);
}

#define CASE(name) { #name, name }

static const struct { const char *name; void (*run)(void); } cases[] = {
	CASE(long_sleeps), CASE(short_sleeps), CASE(one_sleep), CASE(polls_and_sleeps), CASE(blocks),
	CASE(computes), CASE(sleeps_and_goes_on), CASE(ping_pong), CASE(sends_input),
	CASE(child_is_killed), CASE(resends), CASE(resends_until_answered),
};

int main(int argc, char **argv)
{
	for (size_t index = 0; argc == 2 && index < sizeof cases / sizeof *cases; index++) {
		if (strcmp(argv[1], cases[index].name))
			continue;
		struct fi_info *hints = fi_allocinfo();

		s = fork_pair();
		hints->caps = FI_MSG;
		open_side(&s, hints, FI_WAIT_UNSPEC, 0);
		cases[index].run();
		return 0;
	}
	return 2;
}
