use std::collections::HashMap;

use concord_base::Share;

use super::*;
use crate::workload::{Access, Generator, Operation};

const SCANS: &str = "# Short ranges\nrecordcount = 50\n\nreadproportion=0\nupdateproportion: 0\n\
    scanproportion 0.9\ninsertproportion=0.1\nrequestdistribution=zipfian\nmaxscanlength=7\n\
    fieldlength=4\nredis.port=1\n";

fn read_text(text: &str) -> Result<Workload, String> {
    assert!(is_likely(text));
    read(Path::new("mine"), text).map_err(|why| why.to_string())
}

#[test]
fn properties_become_classes() {
    let workload = read_text(SCANS).unwrap();
    let popularity = Popularity::Ycsb(RequestDistribution::zipfian(0, 51, 0.99));
    let class = |name, weight, verb, amount| {
        Class::new(name, weight, Shape::Keyed { verb, popularity, amount })
    };
    let inserts = class("INSERT", 0.1, Verb::Insert, Amount::fixed(4).sum_of(10));
    assert_eq!(workload.classes, [inserts, class("SCAN", 0.9, Verb::Scan, Amount::uniform(1, 7))]);
    assert_eq!(workload.key_space().unwrap().count, 50);
}

#[test]
fn what_is_left_out_is_as_in_ycsb() {
    let workload = read_text("recordcount=5").unwrap();
    let mix: Vec<_> = workload.classes.iter().map(|class| (&*class.name, class.weight)).collect();
    assert_eq!(mix, [("READ", 0.95), ("UPDATE", 0.05)]);
    assert_eq!(workload.value_sizes(), (1_000, 1_000));
}

#[test]
fn mistakes_are_named_with_their_line() {
    for (right, wrong, message) in [
        (
            "scanproportion",
            "scanproprtion",
            "mine:6: unknown property `scanproprtion`: did you mean `scanproportion`?",
        ),
        ("0.1", "0,1", "mine:7: `insertproportion` is a plain number"),
        ("= 50", "= 0", "mine:2: `recordcount` is a plain number from 1"),
        ("zipfian", "hotpot", "mine:8: there is no key distribution `hotpot`"),
        ("redis.port", "FieldCount", "mine:11: unknown property `FieldCount`"),
        ("redis.port", "joinproportion", "mine:11: `joinproportion` is for an operation"),
        ("recordcount = 50", "", "mine: say how many keys"),
        ("redis.port=1", "workload=site.ycsb.workloads.TimeSeriesWorkload", "mine:11: only"),
    ] {
        let error = read_text(&SCANS.replace(right, wrong)).unwrap_err();
        assert!(error.starts_with(message), "{error}");
    }
}

#[test]
fn other_ports_files_are_read_and_what_is_ignored_is_named_once() {
    let extra = "workload=core\nfield_len_dist=uniform\nkeyprefix=k\nmaxscanrate=0\njoinproportion=0\nredis.port=2";
    let (workload, mut key) = (read_text(&format!("{SCANS}{extra}")).unwrap(), Vec::new());
    workload.key_space().unwrap().write_key(0, &mut key);
    assert_eq!((workload.value_sizes(), key[0]), ((10, 40), b'k'));
    let notes: Vec<_> = workload.notes().collect();
    assert_eq!(
        notes,
        ["these properties of mine are ignored: redis.port, maxscanrate, joinproportion"]
    );
}

#[test]
fn hotspot_exponential_and_sequential_follow_their_properties() {
    let draw =
        |properties| draw(&format!("recordcount=1000 requestdistribution={properties}"), 50_000);
    assert_near(share(&draw("hotspot"), |one| one.key < 200), 0.8, 0.01);
    let drawn = draw("hotspot insertstart=500 hotspotdatafraction=0.1 hotspotopnfraction=0.3");
    assert_near(share(&drawn, |one| (500..550).contains(&one.key)), 0.3, 0.01);
    let drawn = draw("exponential exponential.percentile=90 exponential.frac=0.1");
    assert_near(share(&drawn, |one| one.age < 100), 0.9, 0.01);
    let drawn = draw("sequential insertstart=10 insertcount=3");
    assert!(drawn.iter().map(|one| one.key).take(4).eq([10, 11, 12, 10]));
    assert_near(share_of_hottest(1, &draw("zipfian zipfian_const=2")), 0.608, 0.01);
}

// The figures below were measured on YCSB 0.17.0's own `CoreWorkload`, with the same properties.

const INSERTS: &str = "readproportion=0.95 updateproportion=0 insertproportion=0.05";
const REQUESTS: usize = 200_000;

/// A request that is no insert.
struct Drawn {
    key: u64,
    /// How many keys were inserted after its own.
    age: u64,
    amount: u32,
}

fn draw(properties: &str, requests: usize) -> Vec<Drawn> {
    let workload = read_text(&properties.replace(' ', "\n")).unwrap();
    let mut generator = Generator::new(&workload, 1, Share::WHOLE);
    let mut newest = workload.key_space().unwrap().count - 1;
    let next = |_| match generator.next().unwrap().operation {
        Operation::Keyed(Access { verb: Verb::Insert, .. }) => {
            newest += 1;
            None
        }
        Operation::Keyed(Access { number: Some(key), amount, .. }) => {
            Some(Drawn { key, age: newest.checked_sub(key).expect("the key exists"), amount })
        }
        other => panic!("{other:?}"),
    };
    (0..requests).filter_map(next).collect()
}

fn share(drawn: &[Drawn], is_counted: impl Fn(&Drawn) -> bool) -> f64 {
    drawn.iter().filter(|one| is_counted(one)).count() as f64 / drawn.len() as f64
}

fn share_of_hottest(keys: usize, drawn: &[Drawn]) -> f64 {
    let mut counts = HashMap::new();
    drawn.iter().for_each(|one| *counts.entry(one.key).or_insert(0) += 1);
    let mut counts: Vec<usize> = counts.into_values().collect();
    counts.sort_unstable();
    counts.iter().rev().take(keys).sum::<usize>() as f64 / drawn.len() as f64
}

#[track_caller]
fn assert_near(ours: f64, ycsbs: f64, tolerance: f64) {
    assert!((ours - ycsbs).abs() <= tolerance, "{ours} is not {ycsbs}");
}

#[test]
fn keys_have_ycsbs_names() {
    let (workload, mut name) = (read_text("recordcount=1000").unwrap(), Vec::new());
    for (number, expected) in [(0, "user6284781860667377211"), (903, "user281664170776959239")] {
        workload.key_space().unwrap().write_key(number, &mut name);
        assert_eq!(name, expected.as_bytes());
    }
}

#[test]
fn zipfian_has_ycsbs_skew_and_hot_keys() {
    let drawn = draw("recordcount=1000 requestdistribution=zipfian", REQUESTS);
    assert_near(share_of_hottest(100, &drawn), 0.291, 0.005);
    assert_near(share(&drawn, |one| one.key == 144), 0.0387, 0.002);
    assert_near(share(&drawn, |one| one.key == 610), 0.0200, 0.002);
}

#[test]
fn zipfian_draws_as_many_inserted_keys_as_the_operation_count_leaves_room_for() {
    let properties = "recordcount=1000 requestdistribution=zipfian operationcount=1000";
    let drawn = draw(&format!("{properties} {INSERTS}"), REQUESTS);
    assert_eq!(drawn.iter().map(|one| one.key).max(), Some(1_100));
    assert_near(share(&drawn, |one| one.key >= 1_000), 0.0843, 0.003);
    assert_near(share(&drawn, |one| one.key == 903), 0.0388, 0.002);
}

#[test]
fn uniform_draws_no_inserted_key_and_none_past_the_insert_count() {
    for (properties, last) in [(INSERTS, 999), ("insertcount=300", 299)] {
        let drawn = draw(&format!("recordcount=1000 {properties}"), 20_000);
        assert_eq!(drawn.iter().map(|one| one.key).max(), Some(last));
    }
}

#[test]
fn latest_reaches_further_back_as_keys_are_inserted() {
    let drawn = draw("recordcount=1000 requestdistribution=latest", REQUESTS);
    assert_near(share_of_hottest(100, &drawn), 0.6957, 0.004);
    assert_near(share(&drawn, |one| one.age == 0), 0.1298, 0.003);

    let drawn = draw(&format!("recordcount=1000 requestdistribution=latest {INSERTS}"), REQUESTS);
    assert_near(share(&drawn, |one| one.age == 0), 0.1061, 0.003);
    assert_near(share(&drawn, |one| one.age >= 1_000), 0.2288, 0.004);
}

#[test]
fn each_field_and_each_scan_has_a_length_of_its_own() {
    let (updates, scans) = ("updateproportion=1", "updateproportion=0 scanproportion=1");
    for (class, lengths, mean, deviation) in [
        (updates, "fieldlengthdistribution=uniform minfieldlength=20", 599.9, 74.2),
        (updates, "fieldlengthdistribution=zipfian", 188.9, 76.9),
        (scans, "", 500.0, 288.6),
        (scans, "scanlengthdistribution=zipfian minscanlength=5 maxscanlength=100", 22.25, 23.37),
    ] {
        let drawn = draw(&format!("recordcount=9 readproportion=0 {class} {lengths}"), REQUESTS);
        let moment = |power| {
            drawn.iter().map(|one| f64::from(one.amount).powi(power)).sum::<f64>() / REQUESTS as f64
        };
        assert_near(moment(1), mean, mean / 100.0);
        assert_near((moment(2) - moment(1).powi(2)).sqrt(), deviation, deviation / 100.0);
    }
}

#[test]
fn the_smallest_key_spaces_give_only_keys_that_exist() {
    for distribution in DISTRIBUTIONS.into_iter().chain(["zipfian operationcount=9000000000000"]) {
        for records in 1..=4 {
            let properties = format!("recordcount={records} requestdistribution={distribution}");
            assert!(draw(&format!("{properties} insertproportion=0.3"), 40).len() > 20);
        }
    }
}
