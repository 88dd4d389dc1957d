//! Checks paths against the processor: each one's witness is run natively, an instruction at a
//! time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use nix::libc;
use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::explore::Explorer;
use crate::expr::{Assignment, Evaluator, Expr, Op, SourceKind, mask};
use crate::machine::{RAX, STACK_START, State, Stop};
use crate::path::Path;
use crate::program::{Sign, TypeKind};
use crate::solver::Answer;
use crate::summary::EXACT_TURNS;
use crate::world::{Call, InputVariable, ObjectOrigin, STACK, World};

/// The limit for all paths together. Single-stepping this many instructions takes a few seconds.
const MAX_STEPS: u64 = 100_000;
const MAX_PATH_STEPS: u64 = 20_000;
/// The bytes that are mapped for each object. `MARGIN_BYTES` of them lie before its start.
const WINDOW_BYTES: u64 = 1 << 24;
const MARGIN_BYTES: u64 = 4096;
/// `concord_start` is a system call of two bytes, and then a trap.
const SYSCALL_BYTES: u64 = 2;

/// One call, and what the executor expects of it.
struct NativeRun {
    mapped: Vec<u64>,
    written: Vec<(u64, Vec<u8>)>,
    arguments: Vec<u64>,
    steps: u64,
    /// The mask of the bits of RAX that hold the result, and their expected value.
    result: (u64, u64),
}

/// Runs as many paths natively as the limits allow, and returns how many were confirmed. A path on
/// which the processor disagrees becomes a gap.
pub(super) fn confirm(
    explorer: &mut Explorer<'_>,
    call: &Call,
    paths: &mut [Path],
) -> io::Result<usize> {
    // Pin to one core, which the child inherits. A step is many times slower if it must wake
    // another core.
    let mut core = CpuSet::new();
    core.set(sched_getcpu()?)?;
    sched_setaffinity(Pid::from_raw(0), &core)?;
    explorer.start_stage();
    let (mut confirmed, mut steps) = (0, 0);
    for path in paths
        .iter_mut()
        .filter(|path| path.stop == Some(Stop::Returned) && path.state.can_run_natively())
    {
        if steps > MAX_STEPS || explorer.solver.is_out_of_time() {
            break;
        }
        let witness = short_witness(explorer, &path.state);
        let Some(native_run) = NativeRun::new(&explorer.world, call, &path.state, &witness) else {
            continue;
        };
        steps += native_run.steps;
        match native_run.run(&explorer.world)? {
            Some(true) => confirmed += 1,
            Some(false) => {
                let why = "a native run disagrees with the analysis";
                path.stop = Some(Stop::Unsupported(explorer.at(&path.state, why)));
            }
            None => {}
        }
    }
    Ok(confirmed)
}

/// An input for the path with few turns of each loop, and if possible at least one.
fn short_witness(explorer: &mut Explorer<'_>, state: &State) -> Assignment {
    let counts =
        || state.cost.terms.iter().map(|term| term.0).filter(|count| count.op != Op::Total);
    let is_short = Expr::all(counts().map(|count| count.below(Expr::word(EXACT_TURNS + 1))));
    let preferences = [is_short & Expr::all(counts().map(|count| !count.is_zero())), is_short]
        .into_iter()
        .filter(|preference| preference.value().is_none());
    let mut answers =
        preferences.map(|preference| explorer.solver.find(&state.facts.conditions, preference));
    let found = answers.find_map(|answer| {
        if let Answer::Sat(assignment) = answer { Some(assignment) } else { None }
    });
    found.unwrap_or_else(|| state.facts.witness.clone()).with_true_turns()
}

impl NativeRun {
    /// `None` if the witness is too large to run, or leaves the path once its loops are really
    /// evaluated.
    fn new(world: &World<'_>, call: &Call, state: &State, witness: &Assignment) -> Option<Self> {
        let (mut evaluator, types) = (Evaluator::new(witness), &world.program.types);
        let mut terms = state.cost.terms.iter();
        let steps = terms.try_fold(state.cost.fixed[0], |sum, &(times, counts)| {
            sum.checked_add(counts[0].checked_mul(evaluator.value_of(times).try_into().ok()?)?)
        })?;
        let result_bits = match world.program.signature.result.map(|ty| types.get(ty)) {
            Some(ty) if ty.form == TypeKind::Integer(Sign::Boolean) => 1,
            Some(ty) if matches!(ty.form, TypeKind::Integer(_)) => 8 * ty.bytes.min(8) as u32,
            _ => 0,
        };
        let result = Some(state.registers[RAX] & Expr::word(mask(result_bits)))
            .filter(|result| result.untracked.is_none());
        let mut native_run = Self {
            mapped: Vec::new(),
            written: Vec::new(),
            arguments: call.registers.iter().map(|&value| evaluator.value_of(value)).collect(),
            steps: u64::try_from(steps).ok().filter(|&steps| steps <= MAX_PATH_STEPS)?,
            result: result.map_or((0, 0), |result| (mask(result_bits), evaluator.value_of(result))),
        };
        if !state.facts.conditions.iter().all(|&condition| evaluator.value_of(condition) == 1) {
            return None;
        }

        let address = |id: usize, offset: u64| {
            (offset.wrapping_add(MARGIN_BYTES) < WINDOW_BYTES - 8)
                .then(|| world.objects[id].address.wrapping_add(offset))
        };
        let read = state
            .facts
            .conditions
            .iter()
            .chain(&result)
            .chain(&call.registers)
            .chain(&call.stack)
            .flat_map(|expr| expr.nodes());
        let is_input =
            |node: &Expr| node.source().is_some_and(|source| source.kind == SourceKind::Public);
        let tested = read.filter(|node| node.args.is_empty() && is_input(node)).filter_map(
            |node| match world.variables[node.source()?.id] {
                InputVariable::IsNull(id) | InputVariable::Length(id) => Some(id),
                _ => None,
            },
        );
        let mut objects: Vec<_> =
            state.memory.keys().copied().chain(tested).chain([STACK]).collect();
        objects.sort_unstable();
        objects.dedup();
        let mut words: Vec<_> = (STACK_START + 8..)
            .step_by(8)
            .zip(&call.stack)
            .map(|(offset, &value)| (STACK, Expr::word(offset), value))
            .collect();
        words
            .extend(call.stored.iter().map(|&(id, offset, value)| (id, Expr::word(offset), value)));
        for &id in &objects {
            match world.objects[id].origin {
                ObjectOrigin::Constant | ObjectOrigin::Global(_) => continue,
                ObjectOrigin::BehindPointer(parent, offset) => {
                    let extent = world.objects[id].extent.map(|extent| extent.stored_at);
                    for offset in extent.into_iter().chain([offset]) {
                        words.push((parent, offset, world.pointer_at(parent, offset)?))
                    }
                }
                _ => {}
            }
            native_run.mapped.push(world.objects[id].address - MARGIN_BYTES);
        }
        for (id, offset, value) in words {
            let at = address(id, evaluator.value_of(offset))
                .filter(|at| native_run.written.iter().all(|other| other.0 != *at))?;
            native_run.written.push((
                at,
                evaluator.value_of(value).to_le_bytes()[..value.width as usize / 8].to_vec(),
            ));
        }
        for &(source, offset) in
            evaluator.touched.iter().filter(|(source, _)| objects.contains(&source.id))
        {
            native_run
                .written
                .push((address(source.id, offset)?, vec![witness.byte(source, offset)]));
        }
        (!evaluator.has_given_up()).then_some(native_run)
    }

    /// Whether the count and the result are as expected. `None` if the run touches memory that is
    /// not mapped.
    fn run(&self, world: &World<'_>) -> io::Result<Option<bool>> {
        let process = TracedProcess::start(&world.program.path)?;
        let start = ptrace::getregs(process.pid)?;
        for &address in &self.mapped {
            let (access, flags) = (
                libc::PROT_READ | libc::PROT_WRITE,
                libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE,
            );
            let (rax, rdx, r10) = (libc::SYS_mmap as u64, access as u64, flags as u64);
            ptrace::setregs(
                process.pid,
                libc::user_regs_struct {
                    rax,
                    rdi: address,
                    rsi: WINDOW_BYTES,
                    rdx,
                    r10,
                    r8: u64::MAX,
                    r9: 0,
                    ..start
                },
            )?;
            process.step()?;
        }
        let memory = File::options().write(true).open(format!("/proc/{}/mem", process.pid))?;
        let (rsp, end) = (world.objects[STACK].address + STACK_START, start.rip + SYSCALL_BYTES);
        memory.write_all_at(&end.to_le_bytes(), rsp)?;
        if self.written.iter().any(|(address, bytes)| memory.write_all_at(bytes, *address).is_err())
        {
            return Ok(None);
        }
        let [rdi, rsi, rdx, rcx, r8, r9] =
            std::array::from_fn(|index| self.arguments.get(index).copied().unwrap_or(0));
        ptrace::setregs(
            process.pid,
            libc::user_regs_struct {
                rip: world.program.entry,
                rsp,
                rax: 0,
                rdi,
                rsi,
                rdx,
                rcx,
                r8,
                r9,
                ..start
            },
        )?;
        for step in 1..=self.steps {
            if !process.step()? {
                return Ok(None);
            }
            let now = ptrace::getregs(process.pid)?;
            if now.rip == end {
                return Ok(Some(step == self.steps && now.rax & self.result.0 == self.result.1));
            }
        }
        Ok(Some(false))
    }
}

struct TracedProcess {
    child: Child,
    pid: Pid,
}

impl TracedProcess {
    /// Starts the program, stopped before its first instruction.
    fn start(path: &std::path::Path) -> io::Result<Self> {
        let mut command = Command::new(path);
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // SAFETY: the closure makes one system call, which is safe between `fork` and `exec`.
        let child = unsafe { command.pre_exec(|| Ok(ptrace::traceme()?)) }.spawn()?;
        let process = Self { pid: Pid::from_raw(child.id() as i32), child };
        waitpid(process.pid, None)?;
        ptrace::setoptions(process.pid, ptrace::Options::PTRACE_O_EXITKILL)?;
        Ok(process)
    }

    /// Runs one instruction. Returns false if it faults.
    fn step(&self) -> io::Result<bool> {
        ptrace::step(self.pid, None)?;
        Ok(matches!(waitpid(self.pid, None)?, WaitStatus::Stopped(_, Signal::SIGTRAP)))
    }
}

impl Drop for TracedProcess {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
