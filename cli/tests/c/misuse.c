/* Rank 0 sends to rank 1, with the mistake that the argument names. Each is at a line marked so. */
#include "pair.h"

static const char *mistake;
static struct side side;

static bool makes(const char *name)
{
	return strcmp(mistake, name) == 0;
}

static void progress(void)
{
	fi_cq_read(side.tx_cq, NULL, 0);
	fi_cq_read(side.rx_cq, NULL, 0);
}

#define POST(call) while (check_again(call)) progress()

static bool check_again(long result)
{
	return result == -FI_EAGAIN || check(result, "post") != 0;
}

static void await(struct fid_cq *cq, int count)
{
	struct fi_cq_data_entry entry;

	while (count > 0)
		count -= fi_cq_read(cq, &entry, 1) == 1;
}

static void sender(char *buffer, struct fid_mr *region)
{
	static struct fi_context2 contexts[2];
	static char unregistered[8];
	void *first = makes("no-context") ? NULL : &contexts[0];
	void *second = makes("shared-context") ? first : &contexts[1];
	void *desc = makes("no-descriptor") ? NULL : fi_mr_desc(region);
	char *from = makes("wrong-descriptor") ? unregistered : buffer;

	POST(fi_send(side.ep, from, 8, desc, side.peer, first)); /* first */
	POST(fi_send(side.ep, buffer + 8, 8, desc, side.peer, second)); /* second */
	if (makes("changed-buffer"))
		buffer[9]++;
	if (makes("changed-context"))
		memset(second, 1, sizeof contexts[1]);
	if (makes("closed-region"))
		CHECK(fi_close(&region->fid));
	await(side.tx_cq, 2);
}

static void receiver(char *buffer, struct fid_mr *region, struct fi_context2 *contexts)
{
	for (int index = 0; index < 2; index++)
		POST(fi_recv(side.ep, buffer + 8 * index, 8, fi_mr_desc(region), FI_ADDR_UNSPEC, &contexts[index])); /* receive */
	if (makes("freed-buffer"))
		free(buffer);
	await(side.rx_cq, 2);
}

int main(int argc, char **argv)
{
	static struct fi_context2 contexts[2];
	struct fi_info *hints = fi_allocinfo();
	char *buffer = calloc(1, 16);
	struct fid_mr *region;

	mistake = argc > 1 ? argv[1] : "none";
	side = fork_pair();
	hints->caps = FI_MSG;
	hints->mode = FI_CONTEXT2;
	hints->domain_attr->mr_mode = FI_MR_LOCAL;
	open_side(&side, hints, FI_WAIT_NONE, 0);
	CHECK(fi_mr_reg(side.domain, buffer, 16, FI_SEND | FI_RECV, 0, 1, 0, &region, NULL));
	if (side.rank == 0)
		sender(buffer, region);
	else
		receiver(buffer, region, contexts);
	return leave(&side);
}
