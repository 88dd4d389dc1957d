// A plug-in that brings the C++ library into a C program.
#include <stdexcept>

extern "C" void throw_one() { throw std::range_error("from a plug-in"); }
extern "C" int count_in_flight() { return std::uncaught_exceptions(); }
