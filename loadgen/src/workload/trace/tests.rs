use concord_base::Share;

use super::*;
use crate::workload::{Generator, Operation};

const WORK: &str = "time,class,service_time\n1ms,short,1.5us\n1.5ms,long,100us\n3ms,short,2.5us\n";
const KEYS: &str = "op,key,size,length\nget,a,10,\nget,b,0,\nput,c,20,\nget,c,20,\nscan,a,,5\nget,a,10,\nget,b,7,\n";
const TWITTER: &str = "7,ab,4,100,1,get,0\n7,c,d,3,50,2,add,60\n9,ab,4,0,1,delete,0\n";

fn with_trace<T>(
    contents: impl AsRef<[u8]>,
    action: impl FnOnce(Workload) -> T,
) -> Result<T, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("mine"), contents).unwrap();
    Workload::read(&folder.path().join("mine")).map(action).map_err(|why| why.to_string())
}

/// The first four requests of one share, at `speed` times the trace's own rate.
fn played(contents: impl AsRef<[u8]>, speed: f64, share: Share) -> Vec<String> {
    let play = |workload: Workload| {
        let rate = workload.arrivals.recorded_pace().map_or(1.0, |(rate, _)| rate.0 * speed);
        let times = workload.arrivals.times(Rate(rate), Nanos::MAX, 1, share).unwrap();
        let mut generator = Generator::new(&workload, 1, share);
        let describe = |time: Result<Nanos, Error>| {
            let request = generator.next().unwrap();
            let what = match request.operation {
                Operation::Work(request) => request.work.to_string(),
                Operation::Keyed(access) => {
                    format!("{} {}", request.key.escape_ascii(), access.amount)
                }
                other => panic!("{other:?}"),
            };
            format!(
                "{} {} {what}",
                time.unwrap(),
                workload.classes[usize::from(request.class.unwrap())].name
            )
        };
        times.take(4).map(describe).collect()
    };
    with_trace(contents, play).unwrap()
}

#[test]
fn a_trace_repeats_and_can_be_sped_up_and_shared() {
    let own = ["0ns short 1.5us", "500us long 100us", "2ms short 2.5us", "3ms short 1.5us"];
    assert_eq!(played(WORK, 1.0, Share::WHOLE), own);
    let second =
        ["250us long 100us", "1.5ms short 1.5us", "2.5ms short 2.5us", "3.25ms long 100us"];
    assert_eq!(played(WORK, 2.0, Share { index: 1, count: 2 }), second);
}

#[test]
fn twitters_seconds_are_spread_out_and_its_keys_padded() {
    let expected = ["0ns GET ab__ 100", "500ms SET c,d 50", "2s DELETE ab__ 0", "3s GET ab__ 100"];
    assert_eq!(played(TWITTER, 1.0, Share::WHOLE), expected);
    let header = "timestamp,anonymized key,key size,value size,client id,operation,TTL\n";
    assert_eq!(played([header, TWITTER].concat(), 1.0, Share::WHOLE), expected);
}

#[test]
fn only_keys_that_are_found_before_they_are_written_are_loaded() {
    let mut loaded = Vec::new();
    let note = |key: &[u8], size| {
        loaded.push((key.to_vec(), size));
        Ok(())
    };
    with_trace(KEYS, |workload| workload.trace.unwrap().keys_to_load(100, note)).unwrap().unwrap();
    assert_eq!(loaded, [(b"a".to_vec(), 10), (b"b".to_vec(), 7)]);
}

#[test]
fn times_since_1970_keep_their_nanoseconds() {
    let trace = "time_ns,service_time\n1700000000000000001,1us\n1700000000000000101,1us\n";
    assert_eq!(played(trace, 1.0, Share::WHOLE)[1], "100ns work 1us");
}

#[test]
fn a_comment_with_commas_makes_no_trace_of_a_ycsb_file() {
    let is_traced = with_trace("#reads, mostly\nrecordcount=5\n", |workload| workload.is_traced());
    assert_eq!(is_traced, Ok(false));
}

#[test]
fn preloading_ends_however_long_the_run_and_if_the_trace_is_emptied() {
    let preload = |workload: &Workload| {
        Generator::new(workload, 1, Share::WHOLE).preload(Some((Rate(1e6), Nanos::MAX)), |_| Ok(()))
    };
    let empty_it = |workload: Workload| {
        preload(&workload).unwrap();
        std::fs::write(&workload.trace.as_ref().unwrap().path, "time,op,key\n").unwrap();
        preload(&workload).unwrap_err().to_string()
    };
    let error = with_trace("time,op,key\n1ms,get,a\n2ms,get,b\n", empty_it).unwrap();
    assert!(error.contains(CHANGED), "{error}");
}

#[test]
fn files_as_people_save_them_read_the_same() {
    let utf16 =
        "\u{feff}".encode_utf16().chain(WORK.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    let texts = [
        format!("\u{feff}{}", WORK.replace('\n', "\r\n")),
        WORK.replace('\n', "\r"),
        WORK.replace('\n', ",\n\n,,\n").replace("us", " µs"),
        format!("sep=;\n{}", WORK.replace(',', ";").replace('.', ",")),
        format!("# version 1\nMonday's traffic\n{}", WORK.replace(',', "\t").trim_end()),
        "Class, \"Time (µs)\",Service time_ns\n\"short\",1000,1500\nlong,1500,1e5\nshort,3ms,2500"
            .to_owned(),
    ];
    for contents in texts.map(String::into_bytes).into_iter().chain([utf16]) {
        assert_eq!(played(contents, 1.0, Share::WHOLE), played(WORK, 1.0, Share::WHOLE));
    }
}

#[test]
fn mistakes_are_named_with_their_line() {
    for (contents, message) in [
        (WORK.replace("class", "clas"), ":1: unknown column `clas`: did you mean `class`?"),
        (WORK.replace('\n', "\r\n\r\n").replace("100us", "100"), ":5: `100` has no unit"),
        (WORK.replace("3ms", "1ms"), ":4: this is earlier"),
        (WORK.replace("long,", "long,,"), ":3: this row has 4 cells"),
        (WORK.replace("100us", ""), ":3: this row has no `service_time`"),
        (WORK.replace("time,class,service_time\n", ""), ":1: a trace starts with a header"),
        (format!("# version 2\n{WORK}"), ":1: this release reads version 1, not 2"),
        ("time,class\n1ms,a".to_owned(), ":1: a workload's trace has either"),
        ("class;service_time_us\na;1.250".to_owned(), "write `1250` or `1,250`"),
        ("class,service_time_us\na,\"1,250\"".to_owned(), "`1,250` has a comma"),
        ("op,key\n".to_owned(), ":1: the trace has no rows"),
        (WORK.replace("1.5ms", "#VALUE!"), ":3: in `time`"),
        (TWITTER.replacen("7", "n/a", 1), ":1: a trace starts with a header"),
        (TWITTER.replace("7,c", "7.5,c"), ":2: the timestamp in seconds is a whole number"),
        (KEYS.replace("put", "putt"), ":4: there is no operation `putt`: did you mean `put`?"),
        (KEYS.replace(",5", ","), ":6: a scan needs a `length`"),
        (TWITTER.replace("1,delete,0", "1"), ":3: this row has 5 cells"),
        (format!("op,key\nget,{}", "k".repeat(80_000)), ":2: a line has at most 64 KiB"),
    ] {
        let error = with_trace(&contents, drop).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    assert!(with_trace(b"\x28\xb5\x2f\xfd\x04", drop).unwrap_err().contains("compressed"));
}

#[test]
fn a_spreadsheets_extra_columns_are_ignored_and_named() {
    let extra = WORK.replacen('\n', ",Notes,\n", 1).replace("100us", "100us,slow,=B2");
    assert_eq!(played(&extra, 1.0, Share::WHOLE), played(WORK, 1.0, Share::WHOLE));
    let notes = with_trace(&extra, |workload| workload.notes().collect::<Vec<_>>()).unwrap();
    assert_eq!(notes, ["these columns of mine are ignored: Notes"]);
}
