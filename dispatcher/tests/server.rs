//! Whole servers in virtual time. Cores stall, reports come late, and requests park, block and get stuck, with
//! wake-ups that race all of that. One seed replays a run.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use concord_base::Nanos;
use concord_dispatcher::{
    Arrival, Assignment, Awaited, Config, CoreId, Group, Machine, PolicyName, Report, Stop, TaskId,
    Usage, Wake,
};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const TICK: Nanos = Nanos::from_micros(1);
const REQUESTS: usize = 60;

/// One part of a request. Times are in ticks.
#[derive(Clone, Copy, Debug)]
enum Step {
    Compute(u64),
    Sleep(u64),
    /// Starts to wait for an event that comes so much later, but goes on computing before it parks. It does not look
    /// for the event in between, as a request that is preempted just before it parks does not.
    Enlist(u64),
    ParkUntilWoken,
    /// Leaves its core in that way for so long.
    Leave(Stop, u64),
}

/// Where a request really is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Place {
    InTransport,
    /// It may be given to a core.
    Suspended,
    OnCore,
    /// Running elsewhere until then.
    Away(Nanos),
    Finished,
    Answered,
}

#[derive(Debug)]
struct Request {
    arrival: Nanos,
    steps: VecDeque<Step>,
    place: Place,
    has_started: bool,
    /// When its event comes or its sleep is over.
    wait_ends: Nanos,
    service: Nanos,
    /// Time spent stuck is service too, until the dispatcher hears of the return.
    was_stuck: bool,
    preemptions: u32,
}

#[derive(Default)]
struct Core {
    queue: VecDeque<Assignment>,
    ran: Nanos,
    is_signalled: bool,
    stalled_until: Nanos,
    /// With the time from which the dispatcher can see each.
    reports: VecDeque<(Nanos, TaskId, Report)>,
}

struct Server {
    config: Config,
    rng: Xoshiro256PlusPlus,
    now: Nanos,
    requests: Vec<Request>,
    next_request: usize,
    /// The request that each task stands for.
    tasks: Vec<Option<usize>>,
    cores: Vec<Core>,
    /// With the time at which each comes.
    wakes: Vec<(Nanos, TaskId, Wake)>,
    /// How many tasks have one.
    contexts: usize,
    shed: usize,
}

impl Server {
    fn new(seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let workers = rng.random_range(0..4);
        let config = Config {
            workers,
            dispatcher_works: workers == 0 || rng.random(),
            depth: NonZeroUsize::new(rng.random_range(1..5)).unwrap(),
            quantum: rng.random_bool(0.8).then(|| TICK * rng.random_range(1..10)),
            policy: *PolicyName::ALL.choose(&mut rng).unwrap(),
            force_migration: rng.random_bool(0.2),
            max_tasks: rng.random_range(1..20),
            max_runnable: rng.random_range(1..30),
        };
        let mut arrival = Nanos::ZERO;
        let requests = (0..REQUESTS).map(|_| {
            arrival += TICK * rng.random_range(0..20);
            Request::random(arrival, &mut rng)
        });
        Self {
            requests: requests.collect(),
            config,
            rng,
            now: Nanos::ZERO,
            next_request: 0,
            tasks: vec![None; config.max_tasks],
            cores: (0..=workers).map(|_| Core::default()).collect(),
            wakes: Vec::new(),
            contexts: 1,
            shed: 0,
        }
    }

    /// The dispatcher sleeps whenever the group says that it may, so a deadline that the group forgets is a hang.
    fn run(&mut self, max_queue_delay: Option<Nanos>) {
        let mut group = Group::new(&self.config, 1, max_queue_delay);
        let mut asleep_until = Nanos::ZERO;
        while self.requests.iter().any(|request| request.place != Place::Answered) {
            assert!(self.now < Nanos::from_millis(2_000), "it hangs: {:#?}", self.requests);
            let has_news = self.wakes.iter().any(|wake| wake.0 <= self.now)
                || self.waiting_request().is_some();
            if self.cores[0].stalled_until <= self.now && (has_news || asleep_until <= self.now) {
                if let Some((_, _, report)) = self.cores[0].reports.pop_front() {
                    group.handle_own_report(report, self);
                }
                let now = group.round(self.now, self);
                self.check_own_core(&group);
                asleep_until = if group.is_idle() { group.next_deadline(now) } else { now };
            }
            self.now += TICK;
            (0..self.cores.len()).for_each(|core| self.advance(core));
        }
        assert_eq!((group.in_progress(), group.queued()), (0, 0));
        assert_eq!(group.next_deadline(self.now), Nanos::MAX);
    }

    fn check_own_core(&self, group: &Group) {
        let own = &self.cores[0];
        assert_eq!(group.own_task().map(|it| it.task), own.queue.front().map(|it| it.task));
        assert_eq!(group.is_own_turn_over(), own.is_signalled);
        assert_eq!(group.in_progress(), self.tasks.iter().flatten().count());
    }

    fn waiting_request(&self) -> Option<&Request> {
        self.requests.get(self.next_request).filter(|request| request.arrival <= self.now)
    }

    fn request_of(&mut self, task: TaskId) -> &mut Request {
        &mut self.requests[self.tasks[task.index()].expect("the task is in use")]
    }

    /// One tick on one core.
    fn advance(&mut self, index: usize) {
        if self.rng.random_bool(0.005) {
            let until = self.now + TICK * self.rng.random_range(1..200);
            self.cores[index].stalled_until = self.cores[index].stalled_until.max(until);
        }
        let core = &self.cores[index];
        let Some(&Assignment { task, .. }) = core.queue.front() else { return };
        if core.stalled_until > self.now {
            return;
        }
        let is_signalled = core.is_signalled;
        self.cores[index].ran += TICK;
        let Some(stop) = self.take_step(task, is_signalled) else { return };
        // A stuck request's report comes from the thread that takes its core over, which may be after its return.
        let delay = if index == 0 { 0 } else { self.rng.random_range(0..6) };
        let core = &mut self.cores[index];
        let report = Report { stop, ran: std::mem::take(&mut core.ran), at: self.now };
        core.reports.push_back((self.now + TICK * delay, task, report));
        core.queue.pop_front();
        core.is_signalled = false;
    }

    fn take_step(&mut self, task: TaskId, is_signalled: bool) -> Option<Stop> {
        let holder = TaskId(self.rng.random_range(0..self.config.max_tasks as u32));
        let causes = [Awaited::Event, Awaited::Lock, Awaited::LockOf(holder)];
        let (now, awaits) = (self.now, *causes.choose(&mut self.rng).unwrap());
        let request = &mut self.requests[self.tasks[task.index()].unwrap()];
        request.has_started = true;
        request.service += TICK;
        let stop = match request.steps.pop_front() {
            None => Stop::Finished,
            Some(Step::Compute(ticks)) => {
                if ticks > 1 {
                    request.steps.push_front(Step::Compute(ticks - 1));
                }
                is_signalled.then_some(Stop::Preempted { expected: TICK * ticks })?
            }
            Some(Step::Sleep(ticks)) => {
                request.wait_ends = now + TICK * ticks;
                Stop::Parked { until: request.wait_ends, awaits: Awaited::Event }
            }
            Some(Step::Enlist(ticks)) => {
                request.wait_ends = now + TICK * ticks;
                self.wakes.push((request.wait_ends, task, Wake::Woken));
                return None;
            }
            Some(Step::ParkUntilWoken) => Stop::Parked { until: Nanos::MAX, awaits },
            Some(Step::Leave(stop, ticks)) => {
                request.place = Place::Away(now + TICK * ticks);
                if stop == Stop::Stuck {
                    request.was_stuck = true;
                }
                self.wakes.push((now + TICK * ticks, task, Wake::Returned));
                return Some(stop);
            }
        };
        request.preemptions += u32::from(matches!(stop, Stop::Preempted { .. }));
        request.place = if stop == Stop::Finished { Place::Finished } else { Place::Suspended };
        Some(stop)
    }
}

impl Request {
    fn random(arrival: Nanos, rng: &mut Xoshiro256PlusPlus) -> Self {
        let mut steps = VecDeque::new();
        for _ in 0..rng.random_range(0..5) {
            let (short, long) = (rng.random_range(1..8), rng.random_range(1..60));
            let leave = Step::Leave(*[Stop::WentHome, Stop::Stuck].choose(rng).unwrap(), short - 1);
            match rng.random_range(0..6) {
                0 => steps.push_back(Step::Compute(short)),
                1 => steps.push_back(Step::Compute(long)),
                2 => steps.push_back(Step::Sleep(long)),
                3 => steps.push_back(leave),
                4 => steps.extend([Step::Enlist(short), leave, Step::ParkUntilWoken]),
                _ => steps.extend([Step::Enlist(long), Step::Compute(short), Step::ParkUntilWoken]),
            }
        }
        Self {
            arrival,
            steps,
            place: Place::InTransport,
            has_started: false,
            wait_ends: Nanos::ZERO,
            service: Nanos::ZERO,
            was_stuck: false,
            preemptions: 0,
        }
    }
}

impl Machine for Server {
    fn take_report(&mut self, worker: CoreId, task: TaskId) -> Option<Report> {
        let reports = &mut self.cores[worker.0].reports;
        let (_, reported, report) = reports.pop_front_if(|report| report.0 <= self.now)?;
        assert_eq!(reported, task);
        Some(report)
    }

    fn take_wakes(&mut self, _: usize, mut handle: impl FnMut(TaskId, Wake)) {
        for (_, task, wake) in self.wakes.extract_if(.., |wake| wake.0 <= self.now) {
            handle(task, wake);
        }
    }

    fn grow(&mut self, wanted: usize, known: usize) -> usize {
        assert!(known == self.contexts && known < wanted && wanted <= self.config.max_tasks);
        self.contexts += usize::from(self.rng.random_bool(0.05));
        self.contexts
    }

    fn waiting_since(&self) -> Option<Nanos> {
        self.waiting_request().map(|request| request.arrival)
    }

    fn shed(&mut self, _: Nanos, cutoff: Nanos) -> bool {
        let is_late = self.waiting_request().is_some_and(|request| request.arrival < cutoff);
        if is_late {
            self.requests[self.next_request].place = Place::Answered;
            self.next_request += 1;
            self.shed += 1;
        }
        is_late
    }

    fn receive(&mut self, task: TaskId, _: Nanos) -> Arrival {
        if self.waiting_request().is_none() {
            return Arrival::Nothing;
        }
        assert!(task.index() < self.contexts, "the task has no context");
        let number = self.next_request;
        self.next_request += 1;
        if self.rng.random_bool(0.05) {
            self.requests[number].place = Place::Answered;
            return Arrival::Refused;
        }
        assert_eq!(self.tasks[task.index()].replace(number), None, "the task is in use");
        self.requests[number].place = Place::Suspended;
        Arrival::Admitted
    }

    fn assign(&mut self, core: CoreId, assignment: Assignment) {
        let now = self.now;
        let request = self.request_of(assignment.task);
        assert_eq!(assignment.is_new, !request.has_started);
        match std::mem::replace(&mut request.place, Place::OnCore) {
            Place::Suspended => {}
            Place::Away(until) => assert!(until <= now, "it still runs elsewhere"),
            place => panic!("a request that is {place:?} was given to a core"),
        }
        let depth = if core.0 == 0 { 1 } else { self.config.depth.get() };
        let core = &mut self.cores[core.0];
        assert_eq!(assignment.is_behind, core.queue.len() + core.reports.len() > 0);
        core.queue.push_back(assignment);
        assert!(core.queue.len() + core.reports.len() <= depth);
    }

    fn recall(&mut self, worker: CoreId) -> bool {
        let queue = &mut self.cores[worker.0].queue;
        let has_waiting = queue.len() > 1;
        let Some(last) = queue.pop_back_if(|_| has_waiting) else { return false };
        assert!(last.is_behind);
        self.request_of(last.task).place = Place::Suspended;
        true
    }

    fn preempt(&mut self, core: CoreId, task: TaskId, is_new: bool) {
        let core = &mut self.cores[core.0];
        // The turn may have ended already, with its report on the way.
        if let Some(running) = core.queue.front().filter(|_| core.reports.is_empty()) {
            assert_eq!((running.task, running.is_new), (task, is_new));
            core.is_signalled = true;
        }
    }

    fn now(&mut self) -> Nanos {
        self.now
    }

    fn reply(&mut self, task: TaskId, usage: Usage, now: Nanos) {
        let request = self.request_of(task);
        assert_eq!(std::mem::replace(&mut request.place, Place::Answered), Place::Finished);
        assert_eq!(usage.preemptions, request.preemptions);
        assert!(
            usage.service == request.service
                || request.was_stuck && usage.service > request.service
        );
        assert!(request.wait_ends <= now, "a wait ended early");
        self.tasks[task.index()] = None;
    }
}

#[test]
fn every_request_is_answered_once_whatever_stalls_and_waits() {
    for seed in 0..300 {
        println!("seed {seed}");
        Server::new(seed).run(None);
    }
}

#[test]
fn requests_are_shed_only_behind_a_stall_that_outlasts_the_grace() {
    for (stall_millis, sheds) in [(150, false), (1_050, true)] {
        for seed in 0..3 {
            let mut server = Server::new(seed);
            server.cores[0].stalled_until = Nanos::from_millis(stall_millis);
            server.run(Some(Nanos::from_millis(10)));
            assert_eq!(server.shed > 0, sheds, "seed {seed}");
        }
    }
}
