//! Looking at, claiming and discarding unexpected messages, and cancelling a receive.

use muslin_models::rules::{Call, Fact, Facts, Level};
use muslin_transport::{Code, EndpointId, Error, Flags, Result};

use super::ledger::{Receive, Slice, Stage};
use super::table::Rx;
use super::{Fabric, Memory};

impl<M: Memory> Fabric<M> {
    /// `FI_PEEK`, `FI_CLAIM` and `FI_DISCARD`, as `fi_tagged(3)` combines them.
    #[inline(never)]
    pub(super) fn peek_or_claim(&mut self, rx: Rx) -> Result {
        let Receive { origin, flags, .. } = self.receives[rx];
        let relinks = self.endpoints[origin.ep].relinking.is_some();
        let tx = if flags.contains(Flags::PEEK) {
            if self.endpoints[origin.ep].profile.settings.progress_on_peek {
                self.progress(origin.ep);
            }
            let Some((position, tx)) = self.find_message(rx) else {
                if relinks {
                    self.walk_to_end(&origin);
                }
                let rank = origin.serial.rank as usize;
                self.quiet_peek =
                    (!self.is_stirred(rank)).then_some((rank, self.advances, self.now));
                self.fail_receive(rx, Code::ENOMSG);
                return Ok(());
            };
            if flags.intersects(Flags::CLAIM | Flags::DISCARD) {
                if relinks {
                    self.note_unlinking(tx);
                }
                self.remove_unexpected(origin.ep, 1, position);
            }
            tx
        } else {
            let claimed = &mut self.endpoints[origin.ep].claimed;
            let Some(index) = claimed
                .iter()
                .position(|(context, _)| *context == origin.context)
            else {
                self.retire_receive(rx);
                return Err(Error::refused(
                    origin.call,
                    Code::EINVAL,
                    "no peek has claimed a message with this context",
                ));
            };
            let (_, tx) = claimed.remove(index);
            if relinks {
                self.unlink_again(tx);
            }
            tx
        };
        if !flags.intersects(Flags::PEEK | Flags::DISCARD) {
            let treatment = self.judge_waiting(tx, rx);
            if treatment.is_settled {
                self.fail_receive(rx, Code::ECANCELED);
                self.give_up_waiting(tx, treatment);
            } else {
                let slice = self.take_room(rx, tx, treatment);
                self.deliver_waiting(tx, slice, treatment);
            }
            return Ok(());
        }
        let size = self.transfers[tx].size;
        self.report_message(
            tx,
            &Slice {
                rx,
                offset: 0,
                room: size,
                is_last: true,
                copied: 0,
            },
            None,
            false,
        );
        if self.endpoints[origin.ep].records.is_some() {
            self.note_peek_in_records(tx, rx);
        }
        self.retire_receive(rx);
        if flags.contains(Flags::DISCARD) {
            self.transfers[tx].facts = self.transfers[tx].facts.with(Fact::Discarded, true);
            self.set_stage(tx, Stage::Visible);
            self.acknowledge(tx, Level::Delivered);
            self.stop_waiting(tx);
        } else if flags.contains(Flags::CLAIM) {
            self.endpoints[origin.ep].claimed.push((origin.context, tx));
        }
        Ok(())
    }

    /// `fi_cancel`. Only a posted receive can be cancelled; any other context is ignored.
    pub fn cancel(&mut self, rank: usize, endpoint: EndpointId, context: u64) -> Result {
        let ep = self.find_endpoint(rank, endpoint, "fi_cancel")?;
        if !self.call_goes_ahead(ep, Call::Cancel, "fi_cancel", Facts::default())? {
            return Ok(());
        }
        for queue in &mut self.endpoints[ep].posted {
            let found = queue
                .iter()
                .find(|(_, rx)| self.receives[*rx].origin.context == Some(context));
            if let Some((position, rx)) = found {
                queue.remove(position);
                self.fail_receive(rx, Code::ECANCELED);
                break;
            }
        }
        self.run_follow_ups();
        Ok(())
    }
}
