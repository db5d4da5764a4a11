/* Prints the nanoseconds of an empty fi_cq_read, for a model's `empty_poll`: the least of 20 means,
 * with one receive posted and no peer. Usage: empty_poll PROVIDER FI_EP_RDM|FI_EP_MSG|FI_EP_DGRAM */
#include "pair.h"

#include <time.h>

enum { READS = 20000, ROUNDS = 20 };

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1e9 + time.tv_nsec;
}

int main(int argc, char **argv)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_cq_data_entry entry;
	struct fid_eq *eq;
	struct side s;
	double least = 1e9;

	if (argc != 3)
		return 2;
	hints->fabric_attr->prov_name = argv[1];
	hints->ep_attr->type = strstr(argv[2], "RDM") ? FI_EP_RDM : strstr(argv[2], "MSG") ? FI_EP_MSG : FI_EP_DGRAM;
	CHECK(fi_getinfo(FI_VERSION(1, 11), "127.0.0.1", NULL, FI_SOURCE, hints, &s.info));
	CHECK(fi_fabric(s.info->fabric_attr, &s.fabric, NULL));
	CHECK(fi_domain(s.fabric, s.info, &s.domain, NULL));
	CHECK(fi_cq_open(s.domain, &(struct fi_cq_attr){ .format = FI_CQ_FORMAT_DATA }, &s.rx_cq, NULL));
	CHECK(fi_endpoint(s.domain, s.info, &s.ep, NULL));
	if (hints->ep_attr->type == FI_EP_MSG) {
		CHECK(fi_eq_open(s.fabric, &(struct fi_eq_attr){ .wait_obj = FI_WAIT_UNSPEC }, &eq, NULL));
		CHECK(fi_ep_bind(s.ep, &eq->fid, 0));
	} else {
		CHECK(fi_av_open(s.domain, &(struct fi_av_attr){ .type = FI_AV_TABLE }, &s.av, NULL));
		CHECK(fi_ep_bind(s.ep, &s.av->fid, 0));
	}
	CHECK(fi_ep_bind(s.ep, &s.rx_cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK(fi_enable(s.ep));
	CHECK(fi_recv(s.ep, &entry, sizeof entry, NULL, FI_ADDR_UNSPEC, NULL));
	for (int round = 0; round < ROUNDS; round++) {
		double start = now();

		for (int read = 0; read < READS; read++)
			if (fi_cq_read(s.rx_cq, &entry, 1) != -FI_EAGAIN)
				return 1;
		double mean = (now() - start) / READS;

		least = mean < least ? mean : least;
	}
	printf("%.0f\n", least);
	return fi_close(&s.ep->fid);
}
