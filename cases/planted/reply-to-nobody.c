/* A server replies to the source that a request's entry names, whatever that is.
 * faults: dropped-source:rank=0 */
#include "job.h"

enum { SIZE = 3, REQUESTS = 4 };

int main(int argc, char **argv) {
    start(argc, argv, SIZE);
    for (int turn = 0; turn < (rank == 0 ? SIZE - 1 : 1) * REQUESTS; turn++) {
        if (rank == 0) {
            fi_addr_t source;
            int client = receive(FI_ADDR_UNSPEC, &source);
            inject(client, fixed ? (fi_addr_t)client : source);
        } else {
            inject(rank, 0);
            ENSURE(receive(0, NULL) == rank, "a reply went to the wrong client");
        }
    }
    return finish();
}
