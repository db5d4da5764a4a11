/*
 * Runs one rank of a script that tests/it/exec/parity.rs wrote, with the same calls as the
 * interpreter there. Usage: script FOLDER BYTES
 *
 * Rank N reads its steps from FOLDER/steps-N, and publishes its name in FOLDER/card-N.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

enum kind { SEND, INJECT, RECV, WRITE, READ, POLL, BLOCK };
enum { MOST_RANKS = 4, MOST_STEPS = 1024, MOST_POLLS = 2000 };

struct step { unsigned long kind, peer, len, offset, tag, spoils_key; };
static struct card { char name[64]; uint64_t base, key; } cards[MOST_RANKS];

static struct fi_context2 contexts[MOST_STEPS];
static struct fid_ep *ep;
static struct fid_cq *cq;
static char *buffer;
static void *desc;
static unsigned long entries, empty_polls;

#define MUST(call) do { if (call) { fprintf(stderr, "failed: %s\n", #call); exit(2); } } while (0)

static FILE *open_file(const char *folder, const char *name, int rank, const char *mode)
{
	char path[4096];

	snprintf(path, sizeof path, "%s/%s-%d", folder, name, rank);
	FILE *file = fopen(path, mode);
	MUST(!file);
	return file;
}

/* A loop that has polled in vain for long blocks, so that a hang ends the job at once. */
static void read_entry(int blocks)
{
	struct fi_cq_tagged_entry entry;
	struct fi_cq_err_entry error = { 0 };
	ssize_t count = blocks || empty_polls > MOST_POLLS ? fi_cq_sread(cq, &entry, 1, NULL, -1)
							    : fi_cq_read(cq, &entry, 1);

	if (count == -FI_EAVAIL)
		count = fi_cq_readerr(cq, &error, 0);
	MUST(count != 1 && count != -FI_EAGAIN);
	entries += count == 1;
	empty_polls = count == 1 ? 0 : empty_polls + 1;
}

static ssize_t post(const struct step *it, void *context)
{
	char *bytes = buffer + it->offset;
	uint64_t base = cards[it->peer].base, key = cards[it->peer].key ^ it->spoils_key << 20;

	switch (it->kind) {
	case SEND:
		return it->tag ? fi_tsend(ep, bytes, it->len, desc, it->peer, it->tag, context)
			       : fi_send(ep, bytes, it->len, desc, it->peer, context);
	case INJECT:
		return it->tag ? fi_tinject(ep, bytes, it->len, it->peer, it->tag)
			       : fi_inject(ep, bytes, it->len, it->peer);
	case RECV:
		return it->tag ? fi_trecv(ep, bytes, it->len, desc, FI_ADDR_UNSPEC, it->tag, 0, context)
			       : fi_recv(ep, bytes, it->len, desc, FI_ADDR_UNSPEC, context);
	case WRITE:
		return fi_writedata(ep, bytes, it->len, desc, it->tag, it->peer, base, key, context);
	default:
		return fi_read(ep, bytes, it->len, desc, it->peer, base, key, context);
	}
}

int main(int argc, char **argv)
{
	MUST(argc != 3);
	int rank = atoi(getenv("MUSLIN_RANK")), size = atoi(getenv("MUSLIN_SIZE"));
	size_t bytes = atol(argv[2]), name_len = sizeof cards[0].name;
	struct fi_info *hints = fi_allocinfo(), *info;
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE, .count = size };
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC };
	struct fi_cq_tagged_entry none;
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_av *av;
	struct fid_mr *mr;
	struct step step;

	hints->caps = FI_MSG | FI_TAGGED | FI_RMA | FI_SOURCE;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED |
				      FI_MR_PROV_KEY | FI_MR_ENDPOINT;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->av_type = FI_AV_TABLE;
	hints->domain_attr->cq_data_size = 4;
	MUST(fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints, &info));
	MUST(fi_fabric(info->fabric_attr, &fabric, NULL));
	MUST(fi_domain(fabric, info, &domain, NULL));
	MUST(fi_endpoint(domain, info, &ep, NULL));
	MUST(fi_av_open(domain, &av_attr, &av, NULL));
	MUST(fi_ep_bind(ep, &av->fid, 0));
	MUST(fi_cq_open(domain, &cq_attr, &cq, NULL));
	MUST(fi_ep_bind(ep, &cq->fid, FI_SEND | FI_RECV));
	MUST(fi_enable(ep));
	buffer = calloc(1, bytes);
	MUST(fi_mr_reg(domain, buffer, bytes, FI_SEND | FI_RECV | FI_READ | FI_WRITE |
		       FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
	if (info->domain_attr->mr_mode & FI_MR_ENDPOINT)
		MUST(fi_mr_bind(mr, &ep->fid, 0) || fi_mr_enable(mr));
	desc = fi_mr_desc(mr);

	MUST(fi_getname(&ep->fid, cards[rank].name, &name_len));
	cards[rank].key = fi_mr_key(mr);
	cards[rank].base = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)buffer : 0;
	FILE *file = open_file(argv[1], "card", rank, "w");
	MUST(fwrite(&cards[rank], sizeof cards[0], 1, file) != 1 || fclose(file));
	/* Virtual time moves only once all ranks wait, so each of these is a barrier. */
	MUST(fi_cq_sread(cq, &none, 1, NULL, 1) != -FI_EAGAIN);
	for (int peer = 0; peer < size; peer++) {
		file = open_file(argv[1], "card", peer, "r");
		MUST(fread(&cards[peer], sizeof cards[0], 1, file) != 1 || fclose(file));
		MUST(fi_av_insert(av, cards[peer].name, 1, NULL, 0, NULL) != 1);
	}
	MUST(fi_cq_sread(cq, &none, 1, NULL, 1) != -FI_EAGAIN);

	file = open_file(argv[1], "steps", rank, "r");
	for (int number = 0; fscanf(file, "%lu %lu %lu %lu %lu %lu", &step.kind, &step.peer, &step.len,
				    &step.offset, &step.tag, &step.spoils_key) == 6; number++) {
		MUST(number == MOST_STEPS);
		if (step.kind >= POLL) {
			while (entries < step.len)
				read_entry(step.kind == BLOCK);
			continue;
		}
		while (post(&step, &contexts[number]) == -FI_EAGAIN)
			read_entry(0);
		empty_polls = 0;
	}
	fi_close(&mr->fid);
	fi_close(&ep->fid);
	return 0;
}
