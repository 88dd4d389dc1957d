//! Checks that a stream of Redis commands gives the same frames however it is split, and that each frame can
//! be read. The same bytes are also parsed as a reply.

#![no_main]

use concord_wire::resp::{Command, ReplyCutter, Resp, Writer};
use concord_wire::{Frame, Framing};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&piece, mut input)) = data.split_first() else { return };
    let mut cutter = ReplyCutter::default();
    let mut cuts = (0..=input.len()).map(|end| cutter.cut(&input[..end]));
    assert_eq!(
        cuts.find(|cut| *cut != Ok(None)).unwrap_or(Ok(None)),
        ReplyCutter::default().cut(input)
    );

    while !input.is_empty() {
        let (frame, mut progress) = (Resp.frame(input, &mut [0; 2]), [0; 2]);
        let ends = (1..input.len()).step_by(usize::from(piece) + 1).chain([input.len()]);
        let mut answers = ends.map(|end| Resp.frame(&input[..end], &mut progress));
        assert_eq!(
            answers.find(|&answer| answer != Frame::Partial).unwrap_or(Frame::Partial),
            frame
        );

        let (Frame::Request(len) | Frame::Skip(len)) = frame else { return };
        let Some((request, rest)) = input.split_at_checked(len) else { return };
        if let (Frame::Request(_), Ok(command)) = (frame, Command::new(request)) {
            let mut again = Vec::new();
            let mut writer = Writer::new(|bytes| again.extend_from_slice(bytes));
            writer.array(command.words().len());
            command.words().for_each(|word| writer.bulk(word));
            assert_eq!(Resp.frame(&again, &mut [0; 2]), Frame::Request(again.len()));
            assert!(Command::new(&again).is_ok_and(|again| again.words().eq(command.words())));
        }
        input = rest;
    }
});
