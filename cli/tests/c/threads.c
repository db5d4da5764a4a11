/* Ranks whose threads share an endpoint, and one that frees a buffer too early. The argument names
 * the case, and a second one the threading level. */
#define _GNU_SOURCE
#include "pair.h"

#include <pthread.h>
#include <stdatomic.h>

enum { EACH = 4 };

static struct side s;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_int flag;
static void (*lock)(bool take);

static void no_lock(bool take) {}

static void mutex_lock(bool take)
{
	take ? pthread_mutex_lock(&mutex) : pthread_mutex_unlock(&mutex);
}

/* Nothing outside the program can see this one. */
static void atomic_lock(bool take)
{
	while (take && atomic_exchange(&flag, 1))
		;
	flag = take;
}

static long poll_once(struct fid_cq *cq)
{
	struct fi_cq_data_entry entry;

	lock(true);
	long result = fi_cq_read(cq, &entry, 1); /* poll */

	lock(false);
	return result == -FI_EAGAIN ? 0 : CHECK(result);
}

static void *send_letters(void *letter)
{
	for (int sent = 0; sent < EACH;) {
		lock(true);
		long result = fi_inject(s.ep, letter, 1, s.peer); /* inject */

		lock(false);
		if (result == -FI_EAGAIN)
			poll_once(s.tx_cq);
		else
			sent += CHECK(result) + 1;
	}
	return NULL;
}

/* Two threads of rank 0 send, and rank 1 prints the order of arrival. */
static void race(void)
{
	char order[2 * EACH + 1] = "";
	pthread_t other;

	if (s.rank == 0) {
		pthread_create(&other, NULL, send_letters, "b");
		send_letters("a");
		pthread_join(other, NULL);
		return;
	}
	for (int index = 0; index < 2 * EACH; index++) {
		while (fi_recv(s.ep, &order[index], 1, NULL, FI_ADDR_UNSPEC, NULL) == -FI_EAGAIN)
			poll_once(s.tx_cq);
		while (!poll_once(s.rx_cq))
			;
	}
	puts(order);
}

static void unlocked(void) { lock = no_lock, race(); }
static void with_mutex(void) { lock = mutex_lock, race(); }
static void with_atomic(void) { lock = atomic_lock, race(); }

static atomic_bool is_over;

static void *poll_for_ever(void *unused)
{
	while (!is_over)
		poll_once(s.rx_cq);
	return NULL;
}

/* The poller is nearly always inside its lock, and the sender must still get it. */
static void beside_poller(void)
{
	pthread_t poller;

	lock = atomic_lock;
	if (s.rank == 0)
		pthread_create(&poller, NULL, poll_for_ever, NULL);
	race();
	is_over = true;
	if (s.rank == 0)
		pthread_join(poller, NULL);
}

static void hang(void)
{
	pthread_t poller;

	lock = no_lock;
	pthread_create(&poller, NULL, poll_for_ever, NULL);
	pthread_join(poller, NULL); /* join */
}

static void freed_buffer(void)
{
	char *buffer = malloc(64), letters[64] = "";

	lock = no_lock;
	if (s.rank == 1)
		while (fi_inject(s.ep, letters, 32, s.peer) == -FI_EAGAIN)
			poll_once(s.tx_cq);
	if (s.rank == 0)
		CHECK(fi_recv(s.ep, buffer, 64, NULL, FI_ADDR_UNSPEC, NULL));
	free(buffer); /* free */
	while (s.rank == 0 && !poll_once(s.rx_cq))
		;
}

/* The third of five sends goes to an address that was never inserted. */
static void bad_peer(void)
{
	for (volatile int round = 0; s.rank == 0 && round < 5; round++)
		CHECK(fi_inject(s.ep, "x", 1, round == 2 ? 99 : s.peer)); /* bad_peer */
}

#define CASE(name) { #name, name }
static const struct { const char *name; void (*run)(void); } cases[] = {
	CASE(unlocked), CASE(with_mutex), CASE(with_atomic), CASE(beside_poller), CASE(hang),
	CASE(freed_buffer), CASE(bad_peer),
};

int main(int argc, char **argv)
{
	for (size_t index = 0; argc >= 2 && index < sizeof cases / sizeof *cases; index++) {
		if (strcmp(argv[1], cases[index].name))
			continue;
		struct fi_info *hints = fi_allocinfo();

		s = fork_pair();
		hints->caps = FI_MSG;
		hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
		hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
		hints->domain_attr->threading = argc > 2 ? FI_THREAD_DOMAIN : FI_THREAD_SAFE;
		open_side(&s, hints, FI_WAIT_NONE, 0);
		cases[index].run();
		return leave(&s);
	}
	return 2;
}
