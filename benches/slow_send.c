/* Preloaded by gate.py: each send on a socket first spins for SEND_DELAY_NS nanoseconds. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <time.h>

static long delay_ns;
static ssize_t (*next_send)(int, const void *, size_t, int);
static ssize_t (*next_sendmsg)(int, const struct msghdr *, int);

__attribute__((constructor)) static void start(void)
{
	const char *text = getenv("SEND_DELAY_NS");

	delay_ns = text ? atol(text) : 0;
	next_send = dlsym(RTLD_NEXT, "send");
	next_sendmsg = dlsym(RTLD_NEXT, "sendmsg");
}

static long now_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void spin(void)
{
	for (long end = now_ns() + delay_ns; now_ns() < end;)
		;
}

ssize_t send(int fd, const void *bytes, size_t len, int flags)
{
	spin();
	return next_send(fd, bytes, len, flags);
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	spin();
	return next_sendmsg(fd, message, flags);
}
