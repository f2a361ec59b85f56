#include "os/fork.h"

#include <pthread.h>

namespace ferrule {
namespace {

/// Delays hold it shared, and a fork alone. It prefers the fork, which a stream of delays would otherwise starve.
constexpr pthread_rwlock_t open_gate = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
pthread_rwlock_t gate = open_gate;

thread_local int delay_count = 0;
int generation = 1;

/// A plugin may fork from inside a delay, and cannot wait for that one.
void before_fork() {
  if (delay_count++ > 0) pthread_rwlock_unlock(&gate);
  pthread_rwlock_wrlock(&gate);
}

void resume_delays() {
  if (--delay_count > 0) pthread_rwlock_rdlock(&gate);
}

void after_fork_in_parent() {
  pthread_rwlock_unlock(&gate);
  resume_delays();
}

void after_fork_in_child() {
  gate = open_gate;
  ++generation;
  resume_delays();
}

/// Unlike the guard of a static variable, pthread_once survives a fork.
void watch_forks() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, [] { pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child); });
}

}  // namespace

ForkDelay::ForkDelay() {
  watch_forks();
  if (delay_count++ == 0) pthread_rwlock_rdlock(&gate);
}

ForkDelay::~ForkDelay() {
  if (--delay_count == 0) pthread_rwlock_unlock(&gate);
}

int fork_generation() {
  watch_forks();
  return generation;
}

}  // namespace ferrule
