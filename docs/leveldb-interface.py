# Latency interface of concord-leveldb: general case, fitted on zippydb.
# Comments give the ranges seen, and the median error on requests that were held out from the fit.
# Longest stretch of GET without preemption: 16us without a probe in crc32c::Extend, util/crc32c.cc:276
# Longest stretch of PUT without preemption: 13us under a lock or guard in leveldb_write, db/c.cc:196
# Longest stretch of DELETE without preemption: 6.4us under a lock or guard in leveldb_write, db/c.cc:196
# Longest stretch of SCAN without preemption: 18us without a probe in crc32c::Extend, util/crc32c.cc:276
class Unknown(LookupError): ...
class Estimate(float):  # nine in ten requests cost from `low` to `high`
    def __new__(cls, value, low, high): self = float.__new__(cls, value); self.low, self.high = value*low, value*high; return self
class Range(Estimate):  # too uncertain to be shown as one number
    def __repr__(self): return f"{self.low:.0f}..{self.high:.0f}"

def latency(op=None, key_len=None, value_len=None, limit=None, *, metric="instructions", **_counts):
    if _counts: return latency_from_counts(op, key_len, value_len, limit, metric=metric, **_counts)
    if op == "DELETE":  # 1000 requests
        return dict(instructions=Estimate(5389, 0.811, 1.34),  # 3452..8996, error 10.2%
                    accesses=Estimate(2538, 0.814, 1.34),  # 1634..4193, error 9.9%
                    time=Estimate(2413, 0.922, 1.15))[metric]  # 2084..5300 ns, an estimate, error 4.3%
    if op == "GET":  # 1000 requests
        return dict(instructions=Estimate(4468, 0.72, 6.11),  # 2408..47600, error 19.9%
                    accesses=Estimate(2139, 0.723, 5.42),  # 1171..19943, error 19.4%
                    time=Range(691, 0.695, 4.74))[metric]  # 350..26320 ns, an estimate, error 25.2%
    if op == "PUT":  # 1000 requests
        return dict(instructions=Estimate(5557, 0.835, 1.33),  # 3959..9309, error 9.0%
                    accesses=Estimate(2607, 0.836, 1.33),  # 1852..4351, error 9.2%
                    time=Estimate(2455, 0.919, 1.18))[metric]  # 2144..7644 ns, an estimate, error 4.3%
    if op == "SCAN":  # 64 requests
        return dict(instructions=Range(27646357, 0.242, 2.87),  # 6427077..96589562, error 53.7%
                    accesses=Range(14758842, 0.245, 2.81),  # 3504850..50336264, error 53.5%
                    time=Range(4797382, 0.172, 2.24))[metric]  # 667279..11748357 ns, an estimate, error 40.9%
    raise Unknown("no such request was measured")

def latency_from_counts(op=None, key_len=None, value_len=None, limit=None, *, metric="instructions",
            bytewise_comparator_impl_compare_calls=None,  # calls of BytewiseComparatorImpl::Compare, util/comparator.cc:27
            iter_seek_turns=None,  # turns of a loop in Iter::Seek, table/block.cc:223
            crc32c_extend_turns=None,  # turns of a loop in crc32c::Extend, util/crc32c.cc:345
            pthread_mutex_lock_calls=None,  # calls of pthread_mutex_lock, src/lib.rs:53
            find_smallest_turns=None,  # turns of a loop in MergingIterator::FindSmallest, table/merger.cc:150
            get_varint64_ptr_turns=None,  # turns of a loop in leveldb::GetVarint64Ptr, util/coding.cc:118
            two_level_iterator_next_calls=None,  # calls of TwoLevelIterator::Next, table/two_level_iterator.cc:103
            db_iter_next_calls=None,  # calls of DBIter::Next, db/db_iter.cc:141
            mem_table_iterator_valid_calls=None,  # calls of MemTableIterator::Valid, db/memtable.cc:55
            m_replace_calls=None,  # calls of basic_string::_M_replace from DBIter::SaveKey, db/db_iter.cc:92
            merging_iterator_value_calls=None, **_):  # calls of MergingIterator::value, table/merger.cc:115
    if op == "DELETE":  # 1000 requests, bytewise_comparator_impl_compare_calls 6..58
        return dict(instructions=2807 + 105.4*bytewise_comparator_impl_compare_calls,  # 3452..8996, error 0.3%
                    accesses=1335 + 49.12*bytewise_comparator_impl_compare_calls,  # 1634..4193, error 0.2%
                    time=2005 + 16.04*bytewise_comparator_impl_compare_calls)[metric]  # 2084..5300 ns, an estimate, error 2.2%
    if op == "GET":  # 1000 requests, iter_seek_turns 0..19, crc32c_extend_turns 0..513, bytewise_comparator_impl_compare_calls 10..80, pthread_mutex_lock_calls 2..8
        return dict(instructions=1371 + 130.3*iter_seek_turns + 71.94*crc32c_extend_turns + 101.7*bytewise_comparator_impl_compare_calls,  # 2408..47600, error 0.8%
                    accesses=679 + 65.77*iter_seek_turns + 28.62*crc32c_extend_turns + 47.8*bytewise_comparator_impl_compare_calls,  # 1171..19943, error 0.9%
                    time=5.469*crc32c_extend_turns + 16.08*bytewise_comparator_impl_compare_calls + 94.55*pthread_mutex_lock_calls)[metric]  # 350..26320 ns, an estimate, error 6.3%
    if op == "PUT":  # 1000 requests, bytewise_comparator_impl_compare_calls 8..59
        return dict(instructions=3094 + 105.3*bytewise_comparator_impl_compare_calls,  # 3959..9309, error 0.4%
                    accesses=1456 + 49.12*bytewise_comparator_impl_compare_calls,  # 1852..4351, error 0.3%
                    time=2034 + 17.06*bytewise_comparator_impl_compare_calls)[metric]  # 2144..7644 ns, an estimate, error 2.2%
    if op == "SCAN":  # 64 requests, find_smallest_turns 0..356961, get_varint64_ptr_turns 0..4825, two_level_iterator_next_calls 0..226786, db_iter_next_calls 7418..13985, bytewise_comparator_impl_compare_calls 16049..323086, mem_table_iterator_valid_calls 146..60574, m_replace_calls 13265..50211, merging_iterator_value_calls 0..130549
        return dict(instructions=78.41*find_smallest_turns + 3245*get_varint64_ptr_turns + 163.8*two_level_iterator_next_calls + 199.2*db_iter_next_calls + 29.31*bytewise_comparator_impl_compare_calls + 125.3*mem_table_iterator_valid_calls + 68.23*m_replace_calls,  # 6427077..96589562, error 0.2%
                    accesses=49.72*find_smallest_turns + 1701*get_varint64_ptr_turns + 93.17*two_level_iterator_next_calls + 134.8*db_iter_next_calls + 2.452*bytewise_comparator_impl_compare_calls + 82.3*mem_table_iterator_valid_calls + 11.75*m_replace_calls,  # 3504850..50336264, error 0.1%
                    time=776*get_varint64_ptr_turns + 16.15*bytewise_comparator_impl_compare_calls + 24.34*mem_table_iterator_valid_calls + 19.69*merging_iterator_value_calls)[metric]  # 667279..11748357 ns, an estimate, error 1.5%
    raise Unknown("no such request was measured")
