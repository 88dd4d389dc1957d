#include <pthread.h>

__thread int calls;

int notify(pthread_cond_t *changed) { return calls++, pthread_cond_signal(changed); }
