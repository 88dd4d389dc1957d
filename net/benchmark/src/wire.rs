//! The client's side of each protocol.

use concord_net::Status;
use concord_net::native::{REPLY_HEADER, ReplyHeader, RequestHeader};
use concord_net::resp::{self, Writer};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Wire {
    Resp,
    Tcp,
    Udp,
}

pub(crate) struct Reply {
    pub(crate) len: usize,
    /// `None` where replies come in order.
    pub(crate) id: Option<usize>,
    pub(crate) status: Status,
}

impl Wire {
    pub(crate) fn write_request(self, id: usize, payload: &[u8], output: &mut Vec<u8>) {
        if self != Self::Resp {
            output.extend(RequestHeader { id: id as u64, len: payload.len() as u32 }.encode());
        }
        output.extend(payload);
    }

    /// The first reply in `input`, if it is whole.
    pub(crate) fn read_reply(self, input: &[u8]) -> Option<Reply> {
        let reply = if self == Self::Resp {
            let status = match input.first()? {
                b'-' if input.starts_with(b"-ERR overloaded") => Status::Overloaded,
                b'-' => Status::Failed,
                _ => Status::Ok,
            };
            Reply { len: value_len(input)?, id: None, status }
        } else {
            let header = ReplyHeader::decode(input).expect("the server speaks the protocol")?;
            Reply {
                len: REPLY_HEADER + header.len as usize,
                id: Some(header.id as usize),
                status: header.status,
            }
        };
        (reply.len <= input.len()).then_some(reply)
    }
}

fn value_len(input: &[u8]) -> Option<usize> {
    let line = input.iter().position(|&byte| byte == b'\n')? + 1;
    match (input[0], resp::integer(&input[1..line - 2])) {
        (b'$', Some(len @ 0..)) => Some(line + len as usize + 2),
        (b'*', Some(count)) => {
            (0..count).try_fold(line, |len, _| Some(len + value_len(input.get(len..)?)?))
        }
        _ => Some(line),
    }
}

pub(crate) fn command(words: &[&str]) -> Vec<u8> {
    let mut wire = Vec::new();
    let mut writer = Writer::new(|bytes| wire.extend_from_slice(bytes));
    writer.array(words.len());
    words.iter().for_each(|word| writer.bulk(word.as_bytes()));
    wire
}
