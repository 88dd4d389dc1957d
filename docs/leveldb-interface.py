# Latency interface of concord-leveldb: general case, fitted on zippydb.
# Comments give the ranges seen, and the median error on requests that were held out from the fit.
# Longest stretch of GET without preemption: 2.5us without a probe in leveldb::ReadBlock, table/format.cc:64
# Longest stretch of PUT without preemption: 7.8us under a lock or guard in leveldb_write, db/c.cc:192
# Longest stretch of DELETE without preemption: 5.7us under a lock or guard in leveldb_write, db/c.cc:192
# Longest stretch of SCAN without preemption: 12us without a probe in Iter::ParseNextKey, table/block.cc:224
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
        return dict(instructions=2503 + 103.9*bytewise_comparator_impl_compare_calls,  # 3410..8665, error 0.4%
                    accesses=1165 + 49.3*bytewise_comparator_impl_compare_calls,  # 1602..4101, error 0.2%
                    time=1886 + 16.36*bytewise_comparator_impl_compare_calls)[metric]  # 1993..5831 ns, an estimate, error 2.1%
    if op == "GET":  # 1000 requests, iter_seek_turns 0..31, crc32c_extend_turns 0..513, bytewise_comparator_impl_compare_calls 11..85
        return dict(instructions=1193 + 128.6*iter_seek_turns + 71.14*crc32c_extend_turns + 103.5*bytewise_comparator_impl_compare_calls,  # 2272..48660, error 0.7%
                    accesses=564 + 59.98*iter_seek_turns + 28.21*crc32c_extend_turns + 49.14*bytewise_comparator_impl_compare_calls,  # 1066..20250, error 0.8%
                    time=143 + 6.055*crc32c_extend_turns + 16.86*bytewise_comparator_impl_compare_calls)[metric]  # 301..4739 ns, an estimate, error 4.1%
    if op == "PUT":  # 1000 requests, bytewise_comparator_impl_compare_calls 7..61
        return dict(instructions=2788 + 103.5*bytewise_comparator_impl_compare_calls,  # 3533..9130, error 0.4%
                    accesses=1289 + 49.07*bytewise_comparator_impl_compare_calls,  # 1633..4285, error 0.2%
                    time=1906 + 17.08*bytewise_comparator_impl_compare_calls)[metric]  # 2003..6492 ns, an estimate, error 2.0%
    if op == "SCAN":  # 64 requests, merging_iterator_next_calls 0..117957, internal_key_comparator_compare_calls 8..235949, iter_valid_calls 0..117053, m_replace_calls 15027..45840
        return dict(instructions=85.12*merging_iterator_next_calls + 81.8*internal_key_comparator_compare_calls + 358.7*iter_valid_calls + 551.3*m_replace_calls,  # 8279020..97148846, error 0.4%
                    accesses=53.03*merging_iterator_next_calls + 40.72*internal_key_comparator_compare_calls + 186*iter_valid_calls + 292.6*m_replace_calls,  # 4415066..51237553, error 0.3%
                    time=31.08*merging_iterator_next_calls + 11.17*internal_key_comparator_compare_calls + 13.16*iter_valid_calls + 72.43*m_replace_calls)[metric]  # 818946..11329610 ns, an estimate, error 0.5%
    raise Unknown("no such request was measured")
