//! What the fast path's verdicts mean on a connection.

use concord_base::Nanos;
use concord_fast_path::{Origin, Screen, Verdict};

use super::Tcp;
use crate::native::{self, ReplyHeader};
use crate::sockets::Protocol;

impl Tcp {
    /// Says whether the client's first request is for the handler. If not, it has been dealt with.
    pub(super) fn passes(
        &mut self,
        index: usize,
        len: usize,
        screen: &mut Screen,
        now: Nanos,
    ) -> bool {
        let client = &mut self.clients[index];
        if std::mem::replace(&mut client.has_passed_screen, true) {
            return true;
        }
        let door = &self.doors[client.door];
        let (header, payload) = client.input.bytes()[..len].split_at(door.protocol.header_len());
        let id = native::id_of(header);
        let origin = Origin { port: Some(door.port), listener: door.number as usize };
        let answer = match screen.judge(origin, payload) {
            Verdict::Answer(answer) => Some(answer),
            Verdict::Drop => None,
            Verdict::Reset => {
                client.reset();
                return false;
            }
            _ => return true,
        };
        client.consume(len);
        client.active_at = now;
        if door.is_in_order {
            client.restart_waits(now);
        }
        if let Some(answer) = answer {
            if let Protocol::Native = door.protocol {
                self.clients.write(
                    index,
                    &ReplyHeader::of_answer(id, answer).encode(),
                    &self.doors,
                    now,
                );
            }
            self.clients.write(index, answer, &self.doors, now);
        }
        false
    }
}
