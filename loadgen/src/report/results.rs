//! Labelled reports, fresh or read from files.

use std::path::Path;

use concord_text::text_file;
use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{Kind, LoadReport, Point, Run, Setup, SweepReport, Sweeps, VERSION};
use crate::Error;

/// Room for sweeps of the most targets and classes, each with a histogram at every point.
const MAX_FILE_MIB: usize = 512;
/// The same, as a number of values. Reading one takes up to about 100 bytes, however short its text.
const MAX_VALUES: usize = 5_000_000;

/// Reports to be compared, or written as CSV or as a web page.
#[derive(Clone, Debug)]
pub struct Results(pub(super) Vec<Labelled>);

#[derive(Clone, Debug)]
pub(super) struct Labelled {
    pub(super) label: String,
    pub(super) report: Report,
}

#[derive(Clone, Debug)]
pub(super) enum Report {
    Load(Box<LoadReport>),
    Sweep(Box<SweepReport>),
}

impl Results {
    /// Reads JSON files. A result without a label goes by its file's name, or if another file has that
    /// too, by its path.
    pub fn read(paths: &[impl AsRef<Path>]) -> Result<Self, Error> {
        let mut results = Vec::new();
        for path in paths.iter().map(AsRef::as_ref) {
            let namesakes =
                paths.iter().filter(|other| other.as_ref().file_stem() == path.file_stem());
            let name = path
                .file_stem()
                .filter(|_| namesakes.count() == 1)
                .unwrap_or(path.as_os_str())
                .to_string_lossy();
            let reports = read_reports(path)?;
            let is_alone = reports.len() == 1;
            results.extend(reports.into_iter().map(|report| {
                let label = match report.setup() {
                    Setup { label: None, .. } if is_alone => name.to_string(),
                    setup => setup.name().to_owned(),
                };
                Labelled { label, report }
            }));
        }
        Ok(Self(results))
    }

    pub(super) fn by_workload(&self) -> IndexMap<&str, Vec<&Labelled>> {
        group(&self.0, |result| &*result.report.setup().workload)
    }
}

/// Groups `items` by key, in the order in which each key first appears.
pub(super) fn group<T: Copy, K: std::hash::Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(T) -> K,
) -> IndexMap<K, Vec<T>> {
    let mut groups: IndexMap<K, Vec<T>> = IndexMap::new();
    items.into_iter().for_each(|item| groups.entry(key(item)).or_default().push(item));
    groups
}

impl From<&[LoadReport]> for Results {
    fn from(loads: &[LoadReport]) -> Self {
        let labelled = |load: &LoadReport| Labelled {
            label: load.setup.name().to_owned(),
            report: Report::Load(load.clone().into()),
        };
        Self(loads.iter().map(labelled).collect())
    }
}

impl From<&[SweepReport]> for Results {
    fn from(sweeps: &[SweepReport]) -> Self {
        let labelled = |sweep: &SweepReport| Labelled {
            label: sweep.setup.name().to_owned(),
            report: Report::Sweep(sweep.clone().into()),
        };
        Self(sweeps.iter().map(labelled).collect())
    }
}

impl Labelled {
    pub(super) fn sweep(&self) -> Option<(&str, &SweepReport)> {
        if let Report::Sweep(sweep) = &self.report { Some((&self.label, sweep)) } else { None }
    }

    pub(super) fn load(&self) -> Option<(&str, &LoadReport)> {
        if let Report::Load(load) = &self.report { Some((&self.label, load)) } else { None }
    }
}

impl Report {
    pub(super) fn setup(&self) -> &Setup {
        match self {
            Self::Load(load) => &load.setup,
            Self::Sweep(sweep) => &sweep.setup,
        }
    }

    /// The run that represents the report.
    pub(super) fn main_run(&self) -> Option<&Run> {
        match self {
            Self::Load(load) => Some(&load.run),
            Self::Sweep(sweep) => Point::main_run(&sweep.points),
        }
    }

    pub(super) fn runs(&self) -> Vec<&Run> {
        match self {
            Self::Load(load) => vec![&load.run],
            Self::Sweep(sweep) => sweep.points.iter().map(|point| &point.run).collect(),
        }
    }

    pub(super) fn conclusion(&self) -> String {
        match self {
            Self::Load(load) => load.run.conclusion(),
            Self::Sweep(sweep) => sweep.conclusion(),
        }
    }
}

fn read_reports(path: &Path) -> Result<Vec<Report>, Error> {
    /// What every version of every report has.
    #[derive(Deserialize)]
    struct Envelope {
        version: u32,
        kind: Kind,
    }

    let (text, sweep) = (text_file::read_at_most(path, MAX_FILE_MIB)?, |sweep: SweepReport| {
        Report::Sweep(sweep.into())
    });
    if memchr::memchr3_iter(b',', b'[', b'{', text.as_bytes()).nth(MAX_VALUES).is_some() {
        return Err(Error::in_file(
            path,
            None,
            format!("a result has at most {MAX_VALUES} values"),
        ));
    }
    let problem = match parse(path, &text)? {
        Envelope { version: VERSION, kind: Kind::Load } => {
            return Ok(vec![Report::Load(parse(path, &text)?)]);
        }
        Envelope { version: VERSION, kind: Kind::Sweep } => {
            return Ok(vec![sweep(parse(path, &text)?)]);
        }
        Envelope { version: VERSION, kind: Kind::Sweeps } => {
            return Ok(parse::<Sweeps>(path, &text)?.targets.into_iter().map(sweep).collect());
        }
        Envelope { version: VERSION, .. } => {
            "only results of `concord load` and `concord sweep` can be compared".to_owned()
        }
        Envelope { version, .. } => format!("this release reads version {VERSION}, not {version}"),
    };
    Err(Error::in_file(path, None, problem))
}

fn parse<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, Error> {
    serde_json::from_str(text).map_err(|why| {
        let message = format!(
            "this is not the output of `concord load --json` or `concord sweep --json`: {why}"
        );
        Error::in_file(path, Some(why.line()), message)
    })
}
