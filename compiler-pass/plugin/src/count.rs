//! The counting mode: marks every loop, function and call to another module.
//!
//! A mark is a no-op, and an ELF note that says where and what it is. For an analysis the runtime
//! turns each into an increment (`runtime/src/recording/counters.rs`), so one build gives both counts and times.
//! Marks are found before probes are placed and added after, so that neither changes the other. Meanwhile each is a tag on
//! an instruction, which stays with it when it is copied or replaced.

use std::collections::HashMap;
use std::fmt::Write;

use concord_abi::{Note, SITE_NO_OP, SITE_NOTE};
use concord_pass_interface::{Event, Site};

use crate::emit::DONE_MARK;
use crate::llvm::{Analyses, Frame, Function, Instruction, Module, NaturalLoop};

const COUNTED_MARK: &str = "concord-counted";
/// The index of a site that counts the runs of a block, on its first instruction, or of a call, on that. A call may have both.
const BLOCK_TAG: &str = "concord.count.block";
const CALL_TAG: &str = "concord.count.call";
/// A loop that was inlined from these paths is attributed to its caller, which is the user's code.
const LIBRARY_PATHS: [&str; 5] =
    ["/rustc/", "/rust/deps/", "library/", "/usr/include/", "/usr/lib/"];

/// Tags the places to count, and returns their sites.
pub(crate) fn find_sites(module: Module, analyses: Analyses) -> Vec<Site> {
    let is_wanted = |function: &Function| {
        function.is_emitted()
            && !function.has_attribute("naked")
            && !function.has_mark(COUNTED_MARK)
            && !function.has_mark(DONE_MARK)
    };
    let mut sites = Vec::new();
    for function in module.functions().filter(is_wanted) {
        for (instruction, tag, site) in places_in(function, analyses) {
            instruction.set_tag(tag, sites.len() as u64);
            sites.push(site);
        }
    }
    sites
}

fn places_in(function: Function, analyses: Analyses) -> Vec<(Instruction, &'static str, Site)> {
    function.mark(COUNTED_MARK);
    analyses.prepare(function);
    let (file, line) = function.file_and_line();
    let whole = Site { event: Event::Entry, function: function.name().into_owned(), file, line };
    let site = |event, frame: Option<Frame>| match frame {
        Some(frame) => {
            let (function, file) = (frame.function().into_owned(), frame.file().into_owned());
            Site { event, function, file, line: frame.line }
        }
        None => Site { event, ..whole.clone() },
    };

    let entry = function.blocks().next().expect("it has a body");
    let mut marks = vec![(entry.first_real(), BLOCK_TAG, whole.clone())];
    let mut parts = HashMap::new();
    for the_loop in analyses.loops(function) {
        let frame = frame_of_loop(&the_loop);
        let part =
            parts.entry(frame.map(|frame| (frame.call, frame.line))).and_modify(|part| *part += 1);
        let part = *part.or_insert(0);
        let event = if analyses.has_fixed_trips(&the_loop) {
            Event::FixedTurn { part }
        } else {
            Event::Turn { part }
        };
        marks.push((the_loop.blocks[0].first_real(), BLOCK_TAG, site(event, frame)));
    }
    for call in function.instructions() {
        if let Some(callee) =
            call.callee().filter(|callee| !callee.is_emitted() && !callee.is_intrinsic())
        {
            let event = Event::Call { callee: callee.name().into_owned() };
            marks.push((call, CALL_TAG, site(event, users_frame(&call.frames()))));
        }
    }
    analyses.forget(function);
    marks
}

/// The innermost function that holds the whole loop, at the line of its jump back.
fn frame_of_loop(the_loop: &NaturalLoop) -> Option<Frame> {
    let blocks = the_loop.blocks.iter();
    let latches =
        blocks.clone().filter(|block| block.successors().any(|next| next == the_loop.blocks[0]));
    let mut stacks = (latches.map(|latch| latch.terminator()))
        .chain(blocks.flat_map(|block| block.instructions()))
        .map(Instruction::frames)
        .filter(|frames| frames.last().is_some_and(|frame| frame.line != 0));
    let mut common = stacks.next()?;
    for frames in stacks {
        let depth =
            common.iter().zip(&frames).take_while(|(one, other)| one.call == other.call).count();
        common.truncate(depth);
    }
    users_frame(&common)
}

fn users_frame(frames: &[Frame]) -> Option<Frame> {
    let is_users =
        |frame: &&Frame| !LIBRARY_PATHS.iter().any(|path| frame.file().starts_with(path));
    frames.iter().rfind(is_users).or(frames.last()).copied()
}

/// Puts a mark at each place that [`find_sites`] has tagged.
pub(crate) fn emit(module: Module, sites: &[Site]) {
    for instruction in module.functions().flat_map(Function::instructions) {
        for index in [BLOCK_TAG, CALL_TAG].into_iter().filter_map(|tag| instruction.take_tag(tag)) {
            instruction.insert_assembly(&mark(&sites[index as usize]));
        }
    }
}

/// The note is linked to the code, so that the linker keeps or drops them together.
fn mark(site: &Site) -> String {
    let mut text = serde_json::to_vec(site).expect("it has only numbers and text");
    text.resize(text.len().next_multiple_of(4), b' ');
    let mut escaped = String::new();
    text.iter().for_each(|byte| _ = write!(escaped, "\\{byte:03o}"));
    let (label, size) = (".Lconcord_site${:uid}", 4 + text.len());
    let no_op = SITE_NO_OP.map(|byte| byte.to_string()).join(", ");
    let Note { name, version } = SITE_NOTE;
    let name_size = name.len() + 1;
    format!(
        r#"{label}:
            .byte {no_op}
            .pushsection .note.concord.sites, "ao?", @note, {label}
            .balign 4
            .long {name_size}, {size}, {version}
            .asciz "{name}"
            .long {label} - .
            .ascii "{escaped}"
            .popsection"#
    )
}
