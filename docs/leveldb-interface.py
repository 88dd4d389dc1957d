# Latency interface of concord-leveldb: general case, fitted on zippydb.
# Comments give the ranges seen, and the median error on requests that were held out from the fit.
# Longest stretch of GET without preemption: 880ns without a probe in leveldb::ReadBlock, table/format.cc:64
# Longest stretch of PUT without preemption: 15us under a lock or guard in leveldb_write, db/c.cc:192
# Longest stretch of DELETE without preemption: 15us under a lock or guard in leveldb_write, db/c.cc:192
# Longest stretch of SCAN without preemption: 160us under a lock or guard in pthread_mutex_lock, interpose/mod.rs:35
from math import nan
class Unknown(LookupError): ...

def latency(op=nan, key_len=nan, value_len=nan, limit=nan, *, metric="instructions",
            bytewise_comparator_impl_compare_calls=nan,  # calls of BytewiseComparatorImpl::Compare, util/comparator.cc:25
            iter_seek_turns=nan,  # turns of a loop in Iter::Seek, table/block.cc:197
            crc32c_extend_turns=nan,  # turns of a loop in crc32c::Extend, util/crc32c.cc:345
            internal_key_comparator_compare_calls=nan,  # calls of InternalKeyComparator::Compare, db/dbformat.cc:51
            find_smallest_turns=nan,  # turns of a loop in MergingIterator::FindSmallest, table/merger.cc:150
            two_level_iterator_next_calls=nan,  # calls of TwoLevelIterator::Next, table/two_level_iterator.cc:103
            two_level_iterator_value_calls=nan,  # calls of TwoLevelIterator::value, table/two_level_iterator.cc:36
            mem_table_iterator_value_calls=nan, **_):  # calls of MemTableIterator::value, db/memtable.cc:57
    if op == "DELETE":  # 1000 requests, bytewise_comparator_impl_compare_calls 7..68
        return dict(instructions=2505 + 103.7*bytewise_comparator_impl_compare_calls,  # 3233..9507, error 0.4%
                    accesses=1163 + 49.21*bytewise_comparator_impl_compare_calls,  # 1509..4494, error 0.2%
                    time=2103 + 34.26*bytewise_comparator_impl_compare_calls)[metric]  # 2236..9839 ns, an estimate, error 7.8%
    if op == "GET":  # 1000 requests, iter_seek_turns 0..19, crc32c_extend_turns 0..258, internal_key_comparator_compare_calls 10..77
        return dict(instructions=1310 + 135.2*iter_seek_turns + 71.88*crc32c_extend_turns + 102.9*internal_key_comparator_compare_calls,  # 2333..30239, error 1.0%
                    accesses=615 + 63.61*iter_seek_turns + 28.47*crc32c_extend_turns + 48.76*internal_key_comparator_compare_calls,  # 1119..12889, error 1.4%
                    time=280 + 9.911*crc32c_extend_turns + 30.77*internal_key_comparator_compare_calls)[metric]  # 540..7023 ns, an estimate, error 14.9%
    if op == "PUT":  # 1000 requests, bytewise_comparator_impl_compare_calls 5..54
        return dict(instructions=2768 + 104.2*bytewise_comparator_impl_compare_calls,  # 3272..8671, error 0.4%
                    accesses=1281 + 49.29*bytewise_comparator_impl_compare_calls,  # 1521..4080, error 0.2%
                    time=2198 + 35.62*bytewise_comparator_impl_compare_calls)[metric]  # 2208..9857 ns, an estimate, error 8.0%
    if op == "SCAN":  # 64 requests, find_smallest_turns 0..371730, two_level_iterator_next_calls 0..244460, two_level_iterator_value_calls 0..270564, mem_table_iterator_value_calls 2771..78549
        return dict(instructions=918592 + 94.93*find_smallest_turns + 175.2*two_level_iterator_next_calls + 74.97*two_level_iterator_value_calls + 162*mem_table_iterator_value_calls,  # 8200865..100294956, error 0.2%
                    accesses=686930 + 52.62*find_smallest_turns + 94.97*two_level_iterator_next_calls + 35.34*two_level_iterator_value_calls + 81.69*mem_table_iterator_value_calls,  # 4373315..52943168, error 0.2%
                    time=65.45*find_smallest_turns + 46.4*mem_table_iterator_value_calls)[metric]  # 1221656..20744419 ns, an estimate, error 6.3%
    raise Unknown("no such request was measured")
