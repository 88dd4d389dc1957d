//! Reports as a terminal shows them.

use std::fmt::{self, Display, Formatter};

use super::sentences::Remark;
use super::{LoadReport, Point, Run, SweepReport, Sweeps, table};

const TOPIC_WIDTH: usize = 10;

impl Display for LoadReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_remarks(f, self.setup.heading())?;
        write_run(f, &self.run)?;
        write_remarks(f, self.setup.caveats())?;
        write_remarks(f, [("result", self.run.conclusion() + self.setup.caveat())])
    }
}

impl Display for SweepReport {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write_remarks(f, self.setup.heading())?;
        if let Some(run) = Point::main_run(&self.points) {
            writeln!(f, "\n{}", self.table())?;
            write_run(f, run)?;
        }
        write_remarks(f, self.setup.caveats())?;
        write_remarks(f, [("result", self.conclusion() + self.setup.caveat())])
    }
}

impl Display for Sweeps {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.targets.iter().try_for_each(|sweep| writeln!(f, "{sweep}"))?;
        table::highest_rates(self.targets.iter().map(|sweep| (sweep.setup.name(), sweep))).fmt(f)
    }
}

fn write_run(f: &mut Formatter<'_>, run: &Run) -> fmt::Result {
    write_remarks(f, run.overview())?;
    writeln!(f)?;
    run.tables().iter().try_for_each(|table| writeln!(f, "{table}"))?;
    run.timeline_table().iter().try_for_each(|table| writeln!(f, "{table}"))?;
    write_remarks(f, run.checks())
}

fn write_remarks(f: &mut Formatter<'_>, remarks: impl IntoIterator<Item = Remark>) -> fmt::Result {
    for (topic, text) in remarks {
        let mut lead = format!("{topic}:");
        text.lines()
            .try_for_each(|line| writeln!(f, "{:TOPIC_WIDTH$}{line}", std::mem::take(&mut lead)))?;
    }
    Ok(())
}
