/*
 * Runs a command as a container or WSL 2 would. Usage: confined HOW COMMAND...
 *
 * `container` refuses what Docker's default seccomp profile or Linux 5.14 refuses and a tracer might
 * want. `listener` puts the command under a seccomp listener that takes `bind`, as WSL 2 has.
 * `no-ptrace` refuses ptrace.
 */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET, action)
#define ON(number, action) BPF_JUMP(BPF_JMP | BPF_JEQ, number, 0, 1), RETURN(action)
#define REFUSE(name) ON(SYS_##name, SECCOMP_RET_ERRNO | EPERM)
#define INSTALL(code, flags) \
	syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){ sizeof code / sizeof *code, code })

enum { LAST_OF_LINUX_5_14 = 447 };

static struct sock_filter container[] = {
	LOAD(nr),
	BPF_JUMP(BPF_JMP | BPF_JGT, LAST_OF_LINUX_5_14, 0, 1), RETURN(SECCOMP_RET_ERRNO | ENOSYS),
	ON(SYS_clone3, SECCOMP_RET_ERRNO | ENOSYS),
	REFUSE(pidfd_getfd), REFUSE(unshare), REFUSE(setns), REFUSE(mount), REFUSE(kcmp), REFUSE(bpf),
	REFUSE(perf_event_open), REFUSE(userfaultfd), REFUSE(io_uring_setup), REFUSE(process_madvise),
	BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_personality, 1, 0), RETURN(SECCOMP_RET_ALLOW),
	LOAD(args[0]), ON(PER_LINUX, SECCOMP_RET_ALLOW), ON(0xffffffff, SECCOMP_RET_ALLOW),
	RETURN(SECCOMP_RET_ERRNO | EPERM),
};

static struct sock_filter listened[] = {
	LOAD(nr), ON(SYS_bind, SECCOMP_RET_USER_NOTIF), RETURN(SECCOMP_RET_ALLOW),
};

static struct sock_filter no_ptrace[] = { LOAD(nr), REFUSE(ptrace), RETURN(SECCOMP_RET_ALLOW) };

static _Atomic int listener;

static void *let_calls_through(void *unused)
{
	while (!listener)
		usleep(1000);
	for (;;) {
		struct seccomp_notif call = { 0 };

		if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &call) == 0)
			ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND,
			      &(struct seccomp_notif_resp){ .id = call.id, .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE });
	}
}

int main(int argc, char **argv)
{
	pthread_t thread;
	int status;

	assert(argc > 2 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	if (!strcmp(argv[1], "listener")) {
		pthread_create(&thread, NULL, let_calls_through, NULL);
		assert((listener = INSTALL(listened, SECCOMP_FILTER_FLAG_NEW_LISTENER)) > 0);
	} else {
		assert((strcmp(argv[1], "container") ? INSTALL(no_ptrace, 0) : INSTALL(container, 0)) == 0);
	}
	if (fork() == 0)
		_exit(execvp(argv[2], argv + 2));
	wait(&status);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}
