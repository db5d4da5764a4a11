/*
 * efa 2.6 crashes as it enables an endpoint that only sends.
 *
 * Such an endpoint needs no receive CQ, says fi_endpoint(3). efa_rdm_peer_srx_construct binds one all
 * the same, through a null pointer. With --fixed the endpoint gets a CQ that it never uses.
 *
 * muslin exec --on nic:efa --seed 0 -- ./efa_no_receive_cq
 */
#include "efa_pair.h"

int main(int argc, char **argv)
{
	bool fixed = argc > 1 && !strcmp(argv[1], "--fixed");
	struct side side = { 0 };

	CHECK(fi_getinfo(FI_VERSION(1, 11), NULL, NULL, 0, efa_hints(FI_TAGGED | FI_SEND), &side.info));
	CHECK(fi_fabric(side.info->fabric_attr, &side.fabric, NULL));
	CHECK(fi_domain(side.fabric, side.info, &side.domain, NULL));
	CHECK(fi_av_open(side.domain, &(struct fi_av_attr){ 0 }, &side.av, NULL));
	CHECK(fi_cq_open(side.domain, &(struct fi_cq_attr){ 0 }, &side.tx_cq, NULL));
	CHECK(fi_endpoint(side.domain, side.info, &side.ep, NULL));
	CHECK(fi_ep_bind(side.ep, &side.av->fid, 0));
	CHECK(fi_ep_bind(side.ep, &side.tx_cq->fid, FI_TRANSMIT | (fixed ? FI_RECV : 0)));
	CHECK(fi_enable(side.ep));
	return fi_close(&side.ep->fid);
}
