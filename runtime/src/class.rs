//! The kinds of request that an application names.

use std::str::FromStr;
use std::time::Duration;

use concord_base::Nanos;
use concord_dispatcher::{ClassId, Offer, Priority};

use crate::error::Error;

pub(crate) const MAX_CLASSES: usize = 64;
const MAX_NAME_BYTES: usize = 32;
/// What the metrics call the requests that have no class.
const UNNAMED: &str = "other";

/// A kind of request. The runtime learns what each class costs, refuses the dearest first under overload, and has metrics for each.
///
/// ```
/// use std::time::Duration;
/// use concord::{Class, Options, Priority};
///
/// let options = Options::default().classes([
///     Class::new("health").priority(Priority::High),
///     Class::new("search").deadline(Duration::from_millis(200)),
/// ]);
/// ```
#[derive(Clone, Debug)]
pub struct Class {
    name: String,
    priority: Priority,
    deadline: Nanos,
    cost: Nanos,
}

impl Class {
    /// The name has up to 32 ASCII letters, digits, `_`, `-` and `.`, and is not `other`.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            priority: Priority::Normal,
            deadline: Nanos::MAX,
            cost: Nanos::ZERO,
        }
    }

    /// How much its requests matter.
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// How long after its arrival a request is no longer [wanted](crate::is_wanted). One that has not started by then never does.
    /// It takes the place of `--max-queue-delay` for this class.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: deadline.into(), ..self }
    }

    /// How much time on a core a request is expected to take, until the runtime has seen some.
    pub fn cost(self, cost: Duration) -> Self {
        Self { cost: cost.into(), ..self }
    }
}

/// A value of `--class`.
#[derive(Clone, Debug)]
pub(crate) struct ClassFlag {
    name: String,
    priority: Option<Priority>,
    deadline: Option<Nanos>,
    cost: Option<Nanos>,
}

impl FromStr for ClassFlag {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        const FORM: &str = "write NAME:SETTING,..., with the settings priority=high|normal|low, deadline=TIME|off and cost=TIME";
        let (name, settings) = text.split_once(':').ok_or(FORM)?;
        let mut flag = Self { name: name.into(), priority: None, deadline: None, cost: None };
        let time = |text: &str| text.parse::<Nanos>().map_err(|error| error.to_string());
        for setting in settings.split(',') {
            match setting.split_once('=').ok_or(FORM)? {
                ("priority", value) => flag.priority = Some(value.parse()?),
                ("deadline", "off") => flag.deadline = Some(Nanos::MAX),
                ("deadline", value) => flag.deadline = Some(time(value)?),
                ("cost", value) => flag.cost = Some(time(value)?),
                (other, _) => return Err(format!("there is no setting `{other}`: {FORM}")),
            }
        }
        Ok(flag)
    }
}

/// A server's classes, checked. They are indexed by [`ClassId`], so the first is the unnamed one.
#[derive(Debug)]
pub(crate) struct Classes(Box<[Class]>);

impl Classes {
    pub(crate) fn new(named: &[Class], flags: &[ClassFlag]) -> Result<Self, Error> {
        if named.len() > MAX_CLASSES {
            return Err(Error::usage(format_args!(
                "there are {} classes, but at most {MAX_CLASSES} are allowed",
                named.len()
            )));
        }
        let mut all = vec![Class::new(UNNAMED)];
        for class @ Class { name, .. } in named {
            let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
            if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
                return Err(Error::usage(format_args!(
                    "{name:?} cannot be a class's name: use up to {MAX_NAME_BYTES} ASCII letters, digits, `_`, `-` and `.`"
                )));
            }
            if all.iter().any(|earlier| earlier.name.eq_ignore_ascii_case(name)) {
                return Err(Error::usage(format_args!("there is a class named `{name}` already")));
            }
            all.push(class.clone());
        }
        let mut classes = Self(all.into());
        flags.iter().try_for_each(|flag| classes.adjust(flag))?;
        match classes.0.iter().find(|class| class.deadline == Nanos::ZERO) {
            Some(Class { name, .. }) => Err(Error::usage(format_args!(
                "the class `{name}` has a deadline of zero, so nothing would run"
            ))),
            None => Ok(classes),
        }
    }

    fn adjust(&mut self, flag: &ClassFlag) -> Result<(), Error> {
        let Some(class) =
            self.0.iter_mut().find(|class| class.name.eq_ignore_ascii_case(&flag.name))
        else {
            let names = self.names().collect::<Vec<_>>().join(", ");
            return Err(Error::usage(format_args!(
                "--class names `{}`, but this server's classes are: {names}",
                flag.name
            )));
        };
        class.priority = flag.priority.unwrap_or(class.priority);
        class.deadline = flag.deadline.unwrap_or(class.deadline);
        class.cost = flag.cost.unwrap_or(class.cost);
        Ok(())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// No name has a character that would need escaping in a label or in JSON.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|class| &*class.name)
    }

    pub(crate) fn name(&self, class: ClassId) -> &str {
        &self.0[class.index()].name
    }

    pub(crate) fn starting_costs(&self) -> Vec<Nanos> {
        self.0.iter().map(|class| class.cost).collect()
    }

    pub(crate) fn has_priorities(&self) -> bool {
        self.0.iter().any(|class| class.priority != Priority::Normal)
    }

    pub(crate) fn has_deadlines(&self) -> bool {
        self.0.iter().any(|class| class.deadline != Nanos::MAX)
    }

    pub(crate) fn highest_priority(&self) -> Priority {
        self.0.iter().map(|class| class.priority).min().unwrap_or_default()
    }

    /// For a request of the class with that place in the application's list. Any other place counts as none.
    #[inline]
    pub(crate) fn offer(&self, place: Option<usize>, client: u64, arrived: Nanos) -> Offer {
        let index = place.filter(|&place| place < self.0.len() - 1).map_or(0, |place| place + 1);
        let Class { priority, deadline, .. } = self.0[index];
        Offer {
            arrived,
            class: ClassId(index as u8),
            client,
            priority,
            deadline: arrived + deadline,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn classes(names: &[&str], flag: &str) -> Result<Classes, String> {
        let named: Vec<_> =
            names.iter().map(|&name| Class::new(name).priority(Priority::Low)).collect();
        Classes::new(&named, &[flag.parse()?]).map_err(|error| error.to_string())
    }

    #[test]
    fn a_flag_changes_only_what_it_names() {
        let classes = classes(&["get", "scan"], "scan:deadline=5ms,cost=1us").unwrap();
        let offer = classes.offer(Some(1), 0, Nanos(7));
        assert_eq!((offer.priority, offer.deadline), (Priority::Low, Nanos(5_000_007)));
        assert_eq!(classes.starting_costs(), [0, 0, 1_000].map(Nanos));
        assert_eq!(classes.offer(Some(2), 0, Nanos(7)).class, ClassId::UNNAMED);
    }

    #[test]
    fn mistakes_are_named() {
        for (names, flag, message) in [
            (&["a\"b"][..], "other:cost=1us", "cannot be a class's name"),
            (&["a", "a"], "a:cost=1us", "already"),
            (&["other"], "other:cost=1us", "already"),
            (&["a"], "b:cost=1us", "classes are: other, a"),
            (&["a"], "a:priority=top", "choose from high"),
            (&["a"], "a:deadline=0s", "deadline of zero"),
            (&["a"], "a", "write NAME:"),
        ] {
            let error = classes(names, flag).unwrap_err();
            assert!(error.contains(message), "{error}");
        }
    }
}
