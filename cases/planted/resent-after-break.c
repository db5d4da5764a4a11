/* A sender posts again what a broken connection cancelled, which may have arrived all the same.
 * faults: broken-connection:rank=1 */
#include "job.h"

enum { MESSAGES = 8 };

int main(int argc, char **argv) {
    start(argc, argv, 2);
    for (int number = 0; number < MESSAGES; number++) {
        if (rank == 1) {
            do
                POST(fi_send(ep, &number, sizeof number, NULL, 0, NULL));
            while (next_entry(TRANSMIT, NULL) != 0);
            continue;
        }
        int came;
        do
            came = receive(1, NULL);
        while (fixed && came < number);
        ENSURE(came == number, "message %d came in the place of %d", came, number);
    }
    return finish();
}
