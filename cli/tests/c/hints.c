/*
 * Asks fi_getinfo for one hint at a time, and says whether it was refused, met, or accepted and
 * then not granted. It covers the fields that Muslin's own Hints have no place for.
 *
 * usage: hints PROVIDER rdm|msg|dgram
 */
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define API FI_VERSION(1, 17)
#define HUGE ((size_t)1 << 40)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)

static const char *provider;
static enum fi_ep_type type;
static struct fi_info *hints, *list, *info;

static void begin(void)
{
	fi_freeinfo(hints);
	fi_freeinfo(list);
	list = NULL;
	hints = fi_allocinfo();
	hints->fabric_attr->prov_name = strdup(provider);
	hints->ep_attr->type = type;
	hints->caps = type == FI_EP_DGRAM ? FI_MSG : FI_MSG | FI_RMA;
	hints->mode = ~0ull;
	hints->domain_attr->mode = ~0ull;
	hints->domain_attr->mr_mode = ~3;
}

static int is_refused(const char *name, uint32_t api, const char *node, const char *service,
		      uint64_t flags)
{
	int rc = fi_getinfo(api, node, service, flags, hints, &list);

	/* A core provider's name also finds the utility providers on top of it. */
	for (info = rc ? NULL : list; info; info = info->next)
		if (!hints || !strcmp(info->fabric_attr->prov_name, provider))
			break;
	if (!rc && !info)
		rc = -FI_ENODATA;
	if (rc)
		printf("%s: %s\n", name, rc == -FI_ENODATA ? "refused" : fi_strerror(-rc));
	return rc;
}

#define TRY_AT(name, api, node, service, flags, change, is_met) do { \
	begin(); \
	change; \
	if (!is_refused(name, api, node, service, flags)) \
		printf("%s: %s\n", name, is_met ? "met" : "NOT GRANTED"); \
} while (0)
#define TRY(name, change, is_met) TRY_AT(name, API, NULL, NULL, 0, change, is_met)
#define BITS(field, bits) \
	TRY(#field " " #bits, hints->field |= (bits), (info->field & (bits)) == (bits))
#define LEAST(field, value) TRY(#field " " #value, hints->field = (value), info->field >= (value))
#define EXACTLY(field, value) TRY(#field " " #value, hints->field = (value), info->field == (value))
#define SHOW(value) do { \
	begin(); \
	if (!is_refused(#value, API, NULL, NULL, 0)) \
		printf("%s: %#llx\n", #value, (unsigned long long)(value)); \
} while (0)

static void orders(void)
{
	BITS(tx_attr->msg_order, FI_ORDER_DATA);
	BITS(rx_attr->msg_order, FI_ORDER_DATA);
	BITS(tx_attr->msg_order, 1ull << 50);
	BITS(tx_attr->comp_order, FI_ORDER_STRICT);
	BITS(rx_attr->comp_order, FI_ORDER_STRICT);
	BITS(rx_attr->comp_order, FI_ORDER_DATA);
	LEAST(ep_attr->max_order_raw_size, 8);
	LEAST(ep_attr->max_order_war_size, 8);
	LEAST(ep_attr->max_order_waw_size, 8);
}

static void capabilities(void)
{
	BITS(caps, FI_SHARED_AV);
	BITS(caps, FI_LOCAL_COMM);
	BITS(caps, FI_TRIGGER);
	BITS(caps, FI_RMA_PMEM);
	BITS(caps, FI_SOURCE_ERR);
	BITS(caps, FI_NAMED_RX_CTX);
	BITS(caps, FI_VARIABLE_MSG);
	BITS(domain_attr->caps, FI_SHARED_AV);
	BITS(domain_attr->caps, FI_LOCAL_COMM);
	BITS(domain_attr->caps, FI_TAGGED);
	BITS(tx_attr->caps, FI_LOCAL_COMM);
	BITS(rx_attr->caps, FI_LOCAL_COMM);
	BITS(tx_attr->caps, FI_TAGGED);
	BITS(rx_attr->caps, FI_TAGGED);
	BITS(rx_attr->caps, FI_MULTI_RECV);
	TRY("transmit only messages", hints->tx_attr->caps = FI_MSG,
	    !(info->tx_attr->caps & FI_RMA));
	SHOW(info->tx_attr->caps);
	SHOW(info->rx_attr->caps);
	SHOW(info->domain_attr->caps & FI_LOCAL_COMM);
}

static void limits(void)
{
	LEAST(rx_attr->total_buffered_recv, 4096);
	LEAST(domain_attr->mr_key_size, 8);
	LEAST(domain_attr->mr_key_size, 64);
	LEAST(domain_attr->cq_cnt, HUGE);
	LEAST(domain_attr->ep_cnt, HUGE);
	LEAST(domain_attr->tx_ctx_cnt, HUGE);
	LEAST(domain_attr->rx_ctx_cnt, HUGE);
	LEAST(domain_attr->max_ep_tx_ctx, 4096);
	LEAST(domain_attr->max_ep_rx_ctx, 4096);
	LEAST(domain_attr->max_ep_stx_ctx, HUGE);
	LEAST(domain_attr->max_ep_srx_ctx, HUGE);
	LEAST(domain_attr->cntr_cnt, 1);
	LEAST(rx_attr->iov_limit, 4);
	LEAST(rx_attr->iov_limit, 4096);
	LEAST(domain_attr->mr_cnt, 1);
	LEAST(domain_attr->mr_iov_limit, 4096);
	LEAST(domain_attr->max_err_data, 1);
	LEAST(ep_attr->tx_ctx_cnt, 4096);
	LEAST(ep_attr->protocol_version, 1);
	LEAST(ep_attr->protocol_version, 99);
	LEAST(ep_attr->msg_prefix_size, 4096);
}

static void choices(void)
{
	EXACTLY(ep_attr->protocol, FI_PROTO_MXM);
	EXACTLY(ep_attr->protocol, FI_PROTO_RXM);
	SHOW(info->ep_attr->protocol);
	EXACTLY(ep_attr->auth_key_size, 3);
	EXACTLY(domain_attr->auth_key_size, 3);
	EXACTLY(domain_attr->control_progress, FI_PROGRESS_AUTO);
	EXACTLY(domain_attr->control_progress, FI_PROGRESS_MANUAL);
	EXACTLY(domain_attr->resource_mgmt, FI_RM_DISABLED);
	EXACTLY(domain_attr->threading, 77);
	EXACTLY(domain_attr->data_progress, 77);
	EXACTLY(domain_attr->resource_mgmt, 77);
	EXACTLY(addr_format, FI_SOCKADDR);
	EXACTLY(addr_format, FI_SOCKADDR_IN);
	EXACTLY(addr_format, FI_ADDR_GNI);
	EXACTLY(addr_format, FI_ADDR_PSMX2);
	EXACTLY(addr_format, FI_SOCKADDR_IB);
}

static void calls(void)
{
	TRY_AT("numeric host", API, "127.0.0.1", "47311", FI_NUMERICHOST, , info->dest_addr);
	TRY_AT("name as a numeric host", API, "localhost", "47311", FI_NUMERICHOST, , 1);
	TRY_AT("no such host", API, "no such host", "47311", 0, , 1);
	TRY_AT("invalid host", API, "peer.invalid", "47311", 0, , 1);
	TRY_AT("invalid source", API, "me.invalid", "47311", FI_SOURCE, , 1);
	TRY_AT("unknown host", API, "nowhere-at-all", "47311", 0, , 1);
	TRY_AT("no such service", API, "127.0.0.1", "no such service", 0, , 1);
	TRY_AT("source of nothing", API, NULL, NULL, FI_SOURCE, , 1);
	TRY_AT("1.4 with no domain attributes", FI_VERSION(1, 4), NULL, NULL, 0,
	       (free(hints->domain_attr), hints->domain_attr = NULL), 1);
	for (uint32_t minor = 0; minor <= 5; minor++)
		TRY_AT("no hints", FI_VERSION(1, minor), NULL, NULL, 0,
		       (fi_freeinfo(hints), hints = NULL), 1);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	provider = argv[1];
	type = !strcmp(argv[2], "rdm") ? FI_EP_RDM : !strcmp(argv[2], "msg") ? FI_EP_MSG : FI_EP_DGRAM;
	orders();
	capabilities();
	limits();
	choices();
	calls();
	return 0;
}
