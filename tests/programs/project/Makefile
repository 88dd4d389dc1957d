main: main.o library.o
	$(CXX) $(CFLAGS) -o $@ $^
CXXFLAGS = $(CFLAGS)
CPPFLAGS = -Wall -Werror -MD
