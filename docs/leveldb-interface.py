# Latency interface of concord-leveldb: general case, fitted on zippydb.
# Comments give the ranges seen, and the median error on requests that were held out from the fit.
# Longest stretch of GET without preemption: 740ns without a probe
# Longest stretch of PUT without preemption: 7.6us under a lock or guard in leveldb_write, db/c.cc:192
# Longest stretch of DELETE without preemption: 7.9us under a lock or guard in leveldb_write, db/c.cc:192
# Longest stretch of SCAN without preemption: 16us without a probe in Iter::Next, table/block.cc:137
from math import nan
class Unknown(LookupError): ...

def latency(op=nan, key_len=nan, value_len=nan, limit=nan, *, metric="instructions",
            bytewise_comparator_impl_compare_calls=nan,  # calls of BytewiseComparatorImpl::Compare, util/comparator.cc:25
            iter_seek_turns=nan,  # turns of a loop in Iter::Seek, table/block.cc:197
            crc32c_extend_turns=nan,  # turns of a loop in crc32c::Extend, util/crc32c.cc:345
            find_smallest_turns=nan,  # turns of a loop in MergingIterator::FindSmallest, table/merger.cc:150
            seek_to_first_calls=nan,  # calls of Iter::SeekToFirst, table/block.cc:203
            mem_table_iterator_value_calls=nan,  # calls of MemTableIterator::value, db/memtable.cc:57
            internal_key_comparator_compare_calls=nan, **_):  # calls of InternalKeyComparator::Compare, db/dbformat.cc:51
    if op == "DELETE":  # 1000 requests, bytewise_comparator_impl_compare_calls 9..60
        return dict(instructions=2497 + 103.9*bytewise_comparator_impl_compare_calls,  # 3404..8658, error 0.4%
                    accesses=1160 + 49.32*bytewise_comparator_impl_compare_calls,  # 1597..4096, error 0.2%
                    time=1393 + 23.16*bytewise_comparator_impl_compare_calls)[metric]  # 1392..7772 ns, an estimate, error 14.7%
    if op == "GET":  # 1000 requests, iter_seek_turns 0..31, crc32c_extend_turns 0..513, bytewise_comparator_impl_compare_calls 11..74
        return dict(instructions=1207 + 124.5*iter_seek_turns + 71.56*crc32c_extend_turns + 103.4*bytewise_comparator_impl_compare_calls,  # 2348..48855, error 0.6%
                    accesses=566 + 59.53*iter_seek_turns + 28.26*crc32c_extend_turns + 49.12*bytewise_comparator_impl_compare_calls,  # 1088..20282, error 0.8%
                    time=2.979*crc32c_extend_turns + 26.47*bytewise_comparator_impl_compare_calls)[metric]  # 290..6109 ns, an estimate, error 21.4%
    if op == "PUT":  # 1000 requests, bytewise_comparator_impl_compare_calls 7..61
        return dict(instructions=2783 + 103.5*bytewise_comparator_impl_compare_calls,  # 3527..9119, error 0.4%
                    accesses=1286 + 49.07*bytewise_comparator_impl_compare_calls,  # 1629..4281, error 0.2%
                    time=1469 + 24.71*bytewise_comparator_impl_compare_calls)[metric]  # 1422..7421 ns, an estimate, error 14.1%
    if op == "SCAN":  # 64 requests, find_smallest_turns 0..353874, seek_to_first_calls 0..956, mem_table_iterator_value_calls 4826..66302, internal_key_comparator_compare_calls 8..235949
        return dict(instructions=922350 + 35.13*find_smallest_turns + 68020*seek_to_first_calls + 162.2*mem_table_iterator_value_calls + 78.65*internal_key_comparator_compare_calls,  # 8279188..97435878, error 0.5%
                    accesses=659559 + 27.28*find_smallest_turns + 35150*seek_to_first_calls + 82.85*mem_table_iterator_value_calls + 30.68*internal_key_comparator_compare_calls,  # 4415121..51328854, error 0.5%
                    time=40.18*find_smallest_turns + 22.71*mem_table_iterator_value_calls)[metric]  # 648692..14033825 ns, an estimate, error 16.9%
    raise Unknown("no such request was measured")
