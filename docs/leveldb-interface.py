# Latency interface of concord-leveldb: general case, fitted on zippydb.
# Comments give the ranges seen, and the median error on requests that were held out from the fit.
# Longest stretch of GET without preemption: 7.7us without a probe in leveldb::ReadBlock, table/format.cc:64
# Longest stretch of PUT without preemption: 15us under a lock or guard in leveldb_write, db/c.cc:192
# Longest stretch of DELETE without preemption: 23us under a lock or guard in leveldb_write, db/c.cc:192
# Longest stretch of SCAN without preemption: 80us without a probe in InternalKeyComparator::Compare, db/dbformat.cc:51
from math import nan
class Unknown(LookupError): ...

def latency(op=nan, key_len=nan, value_len=nan, limit=nan, *, metric="instructions",
            bytewise_comparator_impl_compare_calls=nan,  # calls of BytewiseComparatorImpl::Compare, util/comparator.cc:25
            crc32c_extend_turns=nan,  # turns of a loop in crc32c::Extend, util/crc32c.cc:345
            m_replace_calls=nan,  # calls of basic_string::_M_replace from MemTable::Get, db/memtable.cc:124
            two_level_iterator_next_calls=nan,  # calls of TwoLevelIterator::Next, table/two_level_iterator.cc:103
            merging_iterator_key_calls=nan,  # calls of MergingIterator::key, table/merger.cc:110
            mem_table_iterator_key_calls=nan,  # calls of MemTableIterator::key, db/memtable.cc:56
            mem_table_iterator_value_calls=nan, **_):  # calls of MemTableIterator::value, db/memtable.cc:57
    if op == "DELETE":  # 1000 requests, bytewise_comparator_impl_compare_calls 10..68
        return dict(instructions=2514 + 103.5*bytewise_comparator_impl_compare_calls,  # 3534..9516, error 0.4%
                    accesses=1167 + 49.1*bytewise_comparator_impl_compare_calls,  # 1654..4496, error 0.2%
                    time=2197 + 37.19*bytewise_comparator_impl_compare_calls)[metric]  # 2345..10508 ns, an estimate, error 11.1%
    if op == "GET":  # 1000 requests, crc32c_extend_turns 0..258, bytewise_comparator_impl_compare_calls 13..71, m_replace_calls 0..1
        return dict(instructions=1133 + 77.08*crc32c_extend_turns + 103.6*bytewise_comparator_impl_compare_calls + 101.9*m_replace_calls,  # 2464..29163, error 0.4%
                    accesses=521 + 30.92*crc32c_extend_turns + 49.14*bytewise_comparator_impl_compare_calls + 64.23*m_replace_calls,  # 1159..12332, error 0.3%
                    time=9.085*crc32c_extend_turns + 42.45*bytewise_comparator_impl_compare_calls)[metric]  # 591..8956 ns, an estimate, error 19.7%
    if op == "PUT":  # 1000 requests, bytewise_comparator_impl_compare_calls 10..72
        return dict(instructions=2794 + 103.5*bytewise_comparator_impl_compare_calls,  # 3819..10234, error 0.4%
                    accesses=1289 + 49.04*bytewise_comparator_impl_compare_calls,  # 1776..4816, error 0.3%
                    time=2101 + 45.12*bytewise_comparator_impl_compare_calls)[metric]  # 2383..12690 ns, an estimate, error 10.6%
    if op == "SCAN":  # 64 requests, two_level_iterator_next_calls 0..126110, merging_iterator_key_calls 0..141989, mem_table_iterator_key_calls 5296..76480, mem_table_iterator_value_calls 8054..74053
        return dict(instructions=246*two_level_iterator_next_calls + 171*merging_iterator_key_calls + 31.49*mem_table_iterator_key_calls + 142.6*mem_table_iterator_value_calls,  # 8045858..68317832, error 0.1%
                    accesses=128.9*two_level_iterator_next_calls + 95.97*merging_iterator_key_calls + 27.51*mem_table_iterator_key_calls + 61.99*mem_table_iterator_value_calls,  # 4258544..36435008, error 0.1%
                    time=120.4*merging_iterator_key_calls + 56.57*mem_table_iterator_value_calls)[metric]  # 1196994..26512508 ns, an estimate, error 16.0%
    raise Unknown("no such request was measured")
