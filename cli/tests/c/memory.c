/*
 * Registration, device memory and several NICs, between two endpoints of one process.
 *
 *     memory PROVIDER MODE [WORD...]
 *
 * prints one line. It runs on the models, and apart from device memory on the real providers.
 */
#define _GNU_SOURCE
#include <stdint.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>

#include "device_memory.h"
#include "pair.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#define MIB (1 << 20)
#define ALL_ACCESS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

/* As libfabric 1.20 declares them. */
#define MR_DMABUF (1ULL << 40)
struct dmabuf { int fd; uint64_t offset; size_t len; void *base_addr; };

static struct side a, b;
static char **words;
static struct fi_context2 contexts[2];

static bool has(const char *word)
{
	for (char **it = words + 3; *it; it++)
		if (!strcmp(*it, word))
			return true;
	return false;
}

static const char *name_of(long result)
{
	return result == 0 ? "ok" : strerrorname_np((int)-result) ?: fi_strerror((int)-result);
}

static struct fi_info *ask(uint64_t caps)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	hints->caps = FI_MSG | FI_RMA | caps;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode =
		FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT | FI_MR_HMEM;
	hints->fabric_attr->prov_name = strdup(words[1]);
	CHECK(fi_getinfo(fi_version(), NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static int open_domain(struct side *side, struct fi_info *info)
{
	side->info = info;
	CHECK(fi_fabric(info->fabric_attr, &side->fabric, NULL));
	return fi_domain(side->fabric, info, &side->domain, NULL);
}

static int open_endpoint(struct side *side, struct fi_info *info)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_DATA };

	CHECK(open_domain(side, info));
	CHECK(fi_av_open(side->domain, &av_attr, &side->av, NULL));
	CHECK(fi_cq_open(side->domain, &cq_attr, &side->tx_cq, NULL));
	CHECK(fi_endpoint(side->domain, info, &side->ep, NULL));
	CHECK(fi_ep_bind(side->ep, &side->av->fid, 0));
	CHECK(fi_ep_bind(side->ep, &side->tx_cq->fid, FI_TRANSMIT | FI_RECV));
	return fi_enable(side->ep);
}

static void introduce(struct side *to, struct side *whom)
{
	char name[FI_NAME_MAX];
	size_t len = sizeof name;

	CHECK(fi_getname(&whom->ep->fid, name, &len));
	CHECK(fi_av_insert(to->av, name, 1, &to->peer, 0, NULL) - 1);
}

static void open_pair(struct fi_info *first, struct fi_info *second)
{
	CHECK(open_endpoint(&a, first));
	CHECK(open_endpoint(&b, second));
	introduce(&a, &b);
	introduce(&b, &a);
}

static void progress(void)
{
	fi_cq_read(a.tx_cq, NULL, 0);
	fi_cq_read(b.tx_cq, NULL, 0);
}

/* Repeats a post until it is accepted, and ends the program if it is refused. */
#define POST(call) do { long rc; while ((rc = (call)) == -FI_EAGAIN) progress(); check(rc, #call); } while (0)

static void await(struct side *side)
{
	struct fi_cq_data_entry entry;
	struct fi_cq_err_entry error = { 0 };
	ssize_t result;

	while ((result = fi_cq_read(side->tx_cq, &entry, 1)) == -FI_EAGAIN)
		progress();
	if (result == -FI_EAVAIL && fi_cq_readerr(side->tx_cq, &error, 0) == 1)
		result = -error.err;
	CHECK(result);
}

static char *map(void *at, size_t len, char fill)
{
	char *memory = mmap(at, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	CHECK(memory == MAP_FAILED || (at && memory != at) ? -FI_ENOMEM : 0);
	return memset(memory, fill, len);
}

static struct fid_mr *enroll(struct side *side, void *memory, size_t len, enum fi_hmem_iface iface)
{
	struct iovec iov = { memory, len };
	struct fi_mr_attr attr = { .mr_iov = &iov, .iov_count = 1, .access = ALL_ACCESS, .iface = iface };
	static uint64_t key;
	struct fid_mr *mr;

	attr.requested_key = ++key;
	CHECK(fi_mr_regattr(side->domain, &attr, 0, &mr)); /* registration */
	if (side->info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
		CHECK(fi_mr_bind(mr, &side->ep->fid, 0));
		CHECK(fi_mr_enable(mr));
	}
	return mr;
}

static uint64_t base_of(void *memory)
{
	return b.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)memory : 0;
}

static void send_across(void *from, void *desc, void *to, size_t len)
{
	POST(fi_recv(b.ep, to, len, NULL, FI_ADDR_UNSPEC, &contexts[1])); /* receive */
	POST(fi_send(a.ep, from, len, desc, a.peer, &contexts[0])); /* send */
	await(&a);
	await(&b);
}

/* Writes, and reads back so that the bytes have landed. */
static void write_across(void *from, void *to, size_t len, struct fid_mr *mr)
{
	static char back[8];

	POST(fi_write(a.ep, from, len, NULL, a.peer, base_of(to), fi_mr_key(mr), &contexts[0])); /* write */
	await(&a);
	POST(fi_read(a.ep, back, sizeof back, NULL, a.peer, base_of(to), fi_mr_key(mr), &contexts[0]));
	await(&a);
}

/*
 * Moves `a` bytes, gives one buffer new pages, and moves `b` bytes. The buffer is the `source` or
 * the destination of a message, or a write's `target`. It is unmapped by the C library or `raw`,
 * or else the process does a `fork`. With `open`, the target's region stays open meanwhile.
 */
static void new_pages(void)
{
	const size_t len = has("small") ? 64 : 2 * MIB;
	char *from = map(NULL, 2 * MIB, 'a'), *to = map(NULL, 2 * MIB, '-');
	char *changed = has("source") ? from : to;
	struct fid_mr *mr = NULL;

	open_pair(ask(0), ask(0));
	/* efa reads a message from its sender only once the two have shaken hands. */
	for (int i = 0; i < 4; i++)
		send_across(from, NULL, to, 1);
	for (int round = 0; round < 2; round++) {
		if (has("target")) {
			mr = mr ?: enroll(&b, to, len, FI_HMEM_SYSTEM);
			write_across(from, to, len, mr);
			if (!has("open"))
				mr = (CHECK(fi_close(&mr->fid)), NULL);
		} else {
			send_across(from, NULL, to, len);
		}
		printf(round ? " second=%c\n" : "first=%c", to[len - 1]);
		if (round)
			break;
		if (has("fork")) {
			if (CHECK(fork()) == 0) /* fork */
				_exit(0);
			memset(to, '+', len);
		} else {
			if (has("raw"))
				CHECK(syscall(SYS_munmap, changed, 2 * MIB)); /* raw unmapping */
			else
				CHECK(munmap(changed, 2 * MIB)); /* unmapping */
			map(changed, 2 * MIB, '+');
		}
		memset(from, 'b', len);
	}
}

static void limit_locked_memory(size_t bytes)
{
	CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ bytes, bytes }));
}

static int try_region(void *memory, size_t len, uint64_t access, struct fid_mr **mr)
{
	static uint64_t key;

	return fi_mr_reg(a.domain, memory, len, access, 0, ++key, 0, mr, NULL); /* try */
}

/* Under a limit of 4 MiB: regions of 3 MiB in turn, two at once, and the same one twice. */
static void locked(void)
{
	char *first = map(NULL, 3 * MIB, 0), *second = map(NULL, 3 * MIB, 0);
	struct fid_mr *mr, *other;

	limit_locked_memory(4 * MIB);
	CHECK(open_domain(&a, ask(0)));
	CHECK(try_region(first, 3 * MIB, FI_REMOTE_WRITE, &mr));
	CHECK(fi_close(&mr->fid));
	printf("in_turn=%s", name_of(try_region(second, 3 * MIB, FI_REMOTE_WRITE, &mr)));
	printf(" again=%s", name_of(try_region(second, 3 * MIB, FI_REMOTE_WRITE, &other)));
	printf(" together=%s\n", name_of(try_region(first, 3 * MIB, FI_REMOTE_WRITE, &other)));
}

/* An endpoint under a limit of so many KiB. */
static void little_locked(void)
{
	limit_locked_memory(strtoul(words[3], NULL, 10) << 10);
	int result = open_endpoint(&a, ask(0));

	printf("enable=%s\n", name_of(result));
	fflush(stdout);
	CHECK(result);
	fi_cq_read(a.tx_cq, NULL, 0);
}

static void read_only(void)
{
	void *memory = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int result = open_domain(&a, ask(0));
	struct fid_mr *mr;

	printf("domain=%s", name_of(result));
	if (result == 0) {
		printf(" remote_read=%s", name_of(try_region(memory, 4096, FI_REMOTE_READ, &mr)));
		printf(" recv=%s", name_of(try_region(memory, 4096, FI_RECV, &mr)));
	}
	puts("");
}

static long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

/* Whether registering 4 MiB takes long: one buffer, another, and the first again. */
static void cost(void)
{
	char *buffers[] = { map(NULL, 4 * MIB, 0), map(NULL, 4 * MIB, 0) };
	struct fid_mr *mr;

	CHECK(open_domain(&a, ask(0)));
	for (int i = 0; i < 3; i++) {
		long start = microseconds();

		CHECK(try_region(buffers[i % 2], 4 * MIB, FI_SEND, &mr));
		printf("%s%s", microseconds() - start > 200 ? "slow" : "fast", i < 2 ? " " : "\n");
		CHECK(fi_close(&mr->fid));
	}
}

/*
 * Sends from a GPU's buffer. It is `registered`, as a `dmabuf`, `as-host` or not at all, and is
 * sent, `injected` or added in an `atomic`. With `malloc` only its registration says what it is,
 * and with `freed` the host has its addresses by the time of the send. `hidden` makes it as
 * unreadable as a GPU's memory is, which shows what a real provider does with an undeclared one.
 */
static void device(void)
{
	uint64_t caps = (has("no-hmem") ? 0 : FI_HMEM) | (has("atomic") ? FI_ATOMIC : 0);
	size_t len = has("large") ? MIB : 8;
	int fd = -1;
	char *from = has("malloc") ? malloc(MIB) : device_alloc("FI_HMEM_CUDA", MIB, &fd);
	char *to = map(NULL, MIB, 0);
	struct fid_mr *mr = NULL;

	open_pair(ask(caps), ask(caps));
	if (has("dmabuf")) {
		struct dmabuf dmabuf = { has("closed") ? 999 : fd, 4096, MIB - 4096, from };
		struct fi_mr_attr attr = { .mr_iov = (void *)&dmabuf, .iov_count = 1, .access = FI_SEND,
					   .iface = FI_HMEM_CUDA };

		CHECK(fi_mr_regattr(a.domain, &attr, MR_DMABUF, &mr));
		from += 4096;
	} else if (has("registered") || has("as-host")) {
		mr = enroll(&a, from, MIB, has("as-host") ? FI_HMEM_SYSTEM : FI_HMEM_CUDA);
	} else if (has("freed")) {
		send_across(to, NULL, to + 8, 8);
		CHECK(munmap(from, MIB));
		map(from, MIB, 0);
	}
	void *desc = mr ? fi_mr_desc(mr) : NULL;

	memset(from, 'g', len);
	if (has("hidden"))
		CHECK(mprotect(from, MIB, PROT_NONE));
	if (has("injected")) {
		POST(fi_recv(b.ep, to, len, NULL, FI_ADDR_UNSPEC, &contexts[1]));
		POST(fi_inject(a.ep, from, len, a.peer)); /* inject */
		await(&b);
	} else if (has("atomic")) {
		uint64_t key = fi_mr_key(enroll(&b, to, len, FI_HMEM_SYSTEM));

		POST(fi_atomic(a.ep, from, 1, desc, a.peer, base_of(to), key, FI_UINT64, FI_SUM, contexts));
		await(&a);
		while (!*(volatile char *)to)
			progress();
	} else {
		send_across(from, desc, to, len);
	}
	printf("got=%c\n", to[len - 1]);
}

/* Lists the domains, and sends from the first to the last. */
static void nics(void)
{
	struct fi_info *first = ask(0), *last = first;
	char byte = 0;

	for (struct fi_info *it = first; it; it = it->next)
		if (it == first || strcmp(it->domain_attr->name, last->domain_attr->name))
			printf("%s ", (last = it)->domain_attr->name);
	open_pair(first, last);
	send_across("n", NULL, &byte, 1);
	printf("got=%c\n", byte);
}

int main(int argc, char **argv)
{
	static const struct { const char *name; void (*run)(void); } modes[] = {
		{ "new_pages", new_pages }, { "locked", locked }, { "little_locked", little_locked },
		{ "read_only", read_only }, { "cost", cost }, { "device", device }, { "nics", nics },
	};

	words = argv;
	setenv("FI_EFA_ENABLE_SHM_TRANSFER", "0", 1);
	for (size_t i = 0; argc > 2 && i < sizeof modes / sizeof *modes; i++) {
		if (!strcmp(argv[2], modes[i].name)) {
			modes[i].run();
			/* A job that opens no endpoint counts as untested. */
			if (!a.ep && a.domain)
				fi_endpoint(a.domain, a.info, &a.ep, NULL);
			return 0;
		}
	}
	return 2;
}
