#include "runtime/threads/thread_pool.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <latch>
#include <thread>

namespace ferrule::runtime {
namespace {

bool runs_each_iteration_once(Team& team, int64_t extent) {
  std::vector<int> visits(extent);
  team.parallel_for(extent, [&](int, int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) ++visits[i];
    return true;
  });
  return visits == std::vector<int>(extent, 1);
}

/// Where each member started. No member goes on until all have turned up, so this hangs if one is missing.
std::vector<int64_t> starting_points(int threads, int64_t extent) {
  std::vector<int64_t> starts(threads, -1);
  std::latch everyone(threads);
  Team(threads).parallel_for(extent, [&](int member, int64_t begin, int64_t) {
    if (starts[member] < 0) {
      starts[member] = begin;
      everyone.arrive_and_wait();
    }
    return true;
  });
  return starts;
}

auto threads_in_process() { return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task")); }

/// Whether `check` holds in a forked child.
bool holds_in_child(bool (*check)()) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Team, RunsEachIterationOnce) {
  for (const int threads : {1, 2, 7}) {
    Team team(threads);
    for (int64_t extent = 0; extent < 200; ++extent) ASSERT_TRUE(runs_each_iteration_once(team, extent)) << extent;
  }
}

TEST(Team, CoversAnExtentPast32Bits) {
  constexpr int64_t extent = (int64_t{1} << 45) + 3;
  std::atomic<int64_t> total = 0;
  Team(3).parallel_for(extent, [&](int, int64_t begin, int64_t end) { return (total += end - begin) > 0; });
  EXPECT_EQ(total, extent);
}

TEST(Team, GivesEachMemberItsOwnShareEvenAfterSleeping) {
  EXPECT_THAT(starting_points(3, 90), testing::ElementsAre(0, 30, 60));
  std::this_thread::sleep_for(std::chrono::milliseconds(20));
  EXPECT_THAT(starting_points(3, 90), testing::ElementsAre(0, 30, 60));
}

TEST(Team, TakesOverTheShareOfAMemberThatIsHeldUp) {
  std::latch last_of_first_share(1);
  std::atomic<int> taken_by = -1;
  Team(2).parallel_for(100, [&](int member, int64_t begin, int64_t end) {
    if (begin == 0) last_of_first_share.wait();
    if (end == 50) {
      taken_by = member;
      last_of_first_share.count_down();
    }
    return true;
  });
  EXPECT_EQ(taken_by, 1);
}

TEST(Team, StopsAfterAFailureAndWorksAgain) {
  Team team(2);
  std::atomic<int> calls = 0;
  team.parallel_for(1000, [&](int, int64_t, int64_t) { return ++calls < 0; });
  EXPECT_LE(calls, 2);
  EXPECT_TRUE(runs_each_iteration_once(team, 1000));
}

TEST(Team, SharesThePoolWithOtherTeams) {
  const auto work = [] {
    Team team(3);
    for (int i = 0; i < 300; ++i) {
      ASSERT_TRUE(runs_each_iteration_once(team, 64));
      if (i % 3 == 0) team.disband();
    }
  };
  const std::array threads{std::jthread(work), std::jthread(work), std::jthread(work), std::jthread(work)};
}

TEST(Team, HasWorkersAfterAFork) {
  starting_points(2, 10);
  EXPECT_TRUE(holds_in_child([] { return starting_points(2, 10) == std::vector<int64_t>{0, 5}; }));
}

TEST(Team, OfOneStartsNoThread) {
  EXPECT_TRUE(holds_in_child([] {
    Team team(1);
    return runs_each_iteration_once(team, 100) && threads_in_process() == 1;
  }));
}

}  // namespace
}  // namespace ferrule::runtime
