//! Which classes got more expensive between two builds.
//!
//! It compares what was measured, not formulas: two builds seldom have the same variables.

use std::fmt;

use concord_pass_interface::Site;
use concord_text::Table;
use serde::Serialize;

use crate::{Class, Error, Interface, Metric, VERSION, describe_site, printable};

/// The change in each class's mean cost.
#[derive(Clone, Debug, Serialize)]
pub struct Diff {
    version: u32,
    kind: &'static str,
    metric: Metric,
    classes: Vec<ClassChange>,
    notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
struct ClassChange {
    class: String,
    before: f64,
    after: f64,
    /// The difference, as a share of the cost before.
    change: f64,
    /// Whether the change is beyond the tolerance.
    dearer: bool,
    /// The site whose count grew most, if the change is beyond the tolerance.
    suspect: Option<Site>,
}

impl Diff {
    /// Compares by `metric`, which defaults to that of `before`. `is_tolerated` judges a relative
    /// change.
    pub fn new(
        before: &Interface,
        after: &Interface,
        metric: Option<Metric>,
        is_tolerated: impl Fn(f64) -> bool,
    ) -> Result<Self, Error> {
        let metric = metric.unwrap_or(before.metric);
        let mean =
            |class: &Class| class.mean.get(&metric).copied().ok_or(Error::MissingMetric(metric));
        let named = |interface: &Interface, name: &str| {
            interface.classes.iter().position(|class| class.name == name)
        };
        let (mut classes, mut notes) = (Vec::new(), Vec::new());
        for old in &before.classes {
            let Some(new) = named(after, &old.name).map(|index| &after.classes[index]) else {
                notes.push(format!("{} is only in the first", old.name));
                continue;
            };
            if old.sent != new.sent {
                let Class { name, sent, .. } = old;
                notes.push(format!("{name} was sent {sent} and {} times, which matters if it changes the server's state", new.sent));
            }
            let (before, after) = (mean(old)?, mean(new)?);
            let change = after / before - 1.0;
            let dearer = !is_tolerated(change);
            classes.push(ClassChange {
                class: old.name.clone(),
                before,
                after,
                change,
                dearer,
                suspect: suspect(old, new).filter(|_| dearer),
            });
        }
        if classes.is_empty() {
            return Err(Error::NoCommonClass);
        }
        let added = after.classes.iter().filter(|class| named(before, &class.name).is_none());
        notes.extend(added.map(|class| format!("{} is only in the second", class.name)));
        let [first, second] = [&before.origin, &after.origin]
            .map(|origin| (&origin.workload, origin.seed, origin.requests, origin.samples));
        if first != second {
            notes.push("they differ in --workload, --seed, --requests or --samples, which changes costs too".to_owned());
        }
        Ok(Self { version: VERSION, kind: "diff", metric, classes, notes })
    }

    /// Whether every class's change is within the tolerance.
    pub fn passes(&self) -> bool {
        !self.classes.iter().any(|class| class.dearer)
    }
}

/// The site whose count grew most. Sites are matched by function, since lines move between builds.
fn suspect(old: &Class, new: &Class) -> Option<Site> {
    let total = |class: &Class, site: &Site| -> f64 {
        class
            .busiest
            .iter()
            .filter(|(other, _)| other.function == site.function)
            .map(|(_, count)| count)
            .sum()
    };
    let was_there = |site: &Site, count: f64| {
        old.busiest.iter().any(|(other, earlier)| {
            other.function == site.function && (earlier - count).abs() < 0.05 * count
        })
    };
    let new_sites = new.busiest.iter().filter(|(site, count)| !was_there(site, *count));
    let grown =
        new_sites.map(|(site, count)| (site, count.min(total(new, site) - total(old, site))));
    grown
        .filter(|&(_, growth)| growth > 0.0)
        .min_by(|one, other| other.1.total_cmp(&one.1))
        .map(|(site, _)| site.clone())
}

impl fmt::Display for Diff {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = |class: &ClassChange| {
            let verdict = match &class.suspect {
                Some(site) => format!("dearer: more {}", describe_site(site)),
                None => if class.dearer { "dearer" } else { "" }.to_owned(),
            };
            let ClassChange { before, after, change, .. } = class;
            vec![
                printable(&class.class),
                format!("{before:.0}"),
                format!("{after:.0}"),
                format!("{:+.1}%", 100.0 * change),
                verdict,
            ]
        };
        writeln!(f, "Mean {} for each request", self.metric.unit())?;
        write!(
            f,
            "{}",
            Table::new(
                &["class", "before", "after", "change", ""],
                1..4,
                self.classes.iter().map(row)
            )
        )?;
        self.notes.iter().try_for_each(|note| writeln!(f, "note: {}", printable(note)))
    }
}
