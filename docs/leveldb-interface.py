# Latency interface of concord-leveldb: general case, fitted on zippydb.
# Comments give the ranges seen, and the median error on requests that were held out from the fit.
# Longest stretch of GET without preemption: 2.8us without a probe in leveldb::ReadBlock, table/format.cc:64
# Longest stretch of PUT without preemption: 8.4us under a lock or guard in leveldb_write, db/c.cc:192
# Longest stretch of DELETE without preemption: 6us under a lock or guard in leveldb_write, db/c.cc:192
# Longest stretch of SCAN without preemption: 37us under a lock or guard in pthread_mutex_lock, interpose/mod.rs:36
class Unknown(LookupError): ...

def latency(op=None, key_len=None, value_len=None, limit=None, *, metric="instructions",
            bytewise_comparator_impl_compare_calls=None,  # calls of BytewiseComparatorImpl::Compare, util/comparator.cc:25
            iter_seek_turns=None,  # turns of a loop in Iter::Seek, table/block.cc:197
            crc32c_extend_turns=None,  # turns of a loop in crc32c::Extend, util/crc32c.cc:345
            merging_iterator_next_calls=None,  # calls of MergingIterator::Next, table/merger.cc:55
            internal_key_comparator_compare_calls=None,  # calls of InternalKeyComparator::Compare, db/dbformat.cc:51
            iter_valid_calls=None,  # calls of Iter::Valid, table/block.cc:126
            m_replace_calls=None, **_):  # calls of basic_string::_M_replace from DBIter::SaveKey, db/db_iter.cc:92
    if op == "DELETE":  # 1000 requests, bytewise_comparator_impl_compare_calls 9..60
        return dict(instructions=2503 + 103.9*bytewise_comparator_impl_compare_calls,  # 3410..8683, error 0.4%
                    accesses=1165 + 49.31*bytewise_comparator_impl_compare_calls,  # 1602..4101, error 0.2%
                    time=1829 + 19.67*bytewise_comparator_impl_compare_calls)[metric]  # 1994..6041 ns, an estimate, error 3.1%
    if op == "GET":  # 1000 requests, iter_seek_turns 0..31, crc32c_extend_turns 0..513, bytewise_comparator_impl_compare_calls 11..85
        return dict(instructions=1196 + 127.1*iter_seek_turns + 71.25*crc32c_extend_turns + 103.4*bytewise_comparator_impl_compare_calls,  # 2272..48661, error 0.7%
                    accesses=564 + 59.92*iter_seek_turns + 28.22*crc32c_extend_turns + 49.13*bytewise_comparator_impl_compare_calls,  # 1066..20252, error 0.9%
                    time=5.386*crc32c_extend_turns + 23.35*bytewise_comparator_impl_compare_calls)[metric]  # 300..4899 ns, an estimate, error 6.0%
    if op == "PUT":  # 1000 requests, bytewise_comparator_impl_compare_calls 7..61
        return dict(instructions=2790 + 103.5*bytewise_comparator_impl_compare_calls,  # 3533..9127, error 0.4%
                    accesses=1290 + 49.07*bytewise_comparator_impl_compare_calls,  # 1633..4285, error 0.2%
                    time=1860 + 20.16*bytewise_comparator_impl_compare_calls)[metric]  # 1974..8055 ns, an estimate, error 2.9%
    if op == "SCAN":  # 64 requests, merging_iterator_next_calls 0..117957, internal_key_comparator_compare_calls 8..235949, iter_valid_calls 0..117053, m_replace_calls 15027..45840
        return dict(instructions=85.49*merging_iterator_next_calls + 82.02*internal_key_comparator_compare_calls + 356.9*iter_valid_calls + 552.3*m_replace_calls,  # 8285894..97115389, error 0.2%
                    accesses=52.97*merging_iterator_next_calls + 40.95*internal_key_comparator_compare_calls + 185.5*iter_valid_calls + 292.9*m_replace_calls,  # 4417068..51236433, error 0.3%
                    time=35.2*merging_iterator_next_calls + 12.38*internal_key_comparator_compare_calls + 9.562*iter_valid_calls + 74.53*m_replace_calls)[metric]  # 846028..11791479 ns, an estimate, error 2.0%
    raise Unknown("no such request was measured")
