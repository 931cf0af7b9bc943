// `caffe launch`, and the flags by which ranks join.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <csignal>

#include "base/error.h"
#include "support/tiny_job.h"
#include "world/launch_plan.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Not;
using ::testing::Pointwise;
using Variables = Environment::Variables;

const std::string kTrain = "train --solver=solver.prototxt ";

Variables OnModelArts(Variables more) {
  more.insert({{"MA_NUM_HOSTS", "4"},
               {"MA_NUM_GPUS", "8"},
               {"MA_VJ_NAME", "job"},
               {"MA_TASK_NAME", "worker"},
               {"VC_TASK_INDEX", "1"}});
  return more;
}

TEST(LaunchPlan, TakesFlagsBeforeVariables) {
  const struct {
    const char* why;
    LaunchRequest request;
    Variables environment;
    const char* last_rank;  // RANK/WORLD_SIZE LOCAL_RANK/LOCAL_WORLD_SIZE MASTER_ADDR:MASTER_PORT
  } kCases[] = {
      {"two terminals", {.nodes = 2, .node_rank = 1}, {}, "1/2 0/1 127.0.0.1:29500"},
      {"a rank for each GPU", {.gpus = 3, .master_port = 7}, {}, "2/3 2/3 127.0.0.1:7"},
      {"PyTorch's variables",
       {.nodes = 2},
       {{"MASTER_ADDR", "a"}, {"MASTER_PORT", "9"}},
       "0/2 0/1 a:9"},
      {"the platform's", {}, OnModelArts({}), "15/32 7/8 job-worker-0.job:29500"},
      {"its planned route",
       {},
       OnModelArts({{"RANK_AFTER_ACC", "3"}, {"MA_MASTER_INDEX", "2"}}),
       "31/32 7/8 job-worker-2.job:29500"},
      {"the master's pod has rank 0",
       {},
       OnModelArts({{"MA_MASTER_INDEX", "1"}}),
       "7/32 7/8 job-worker-1.job:29500"},
      {"pods without GPUs",
       {},
       OnModelArts({{"MA_NUM_GPUS", "0"}}),
       "1/4 0/1 job-worker-0.job:29500"},
      {"flags win",
       {.nodes = 3, .node_rank = 2, .ranks_per_node = 2, .master_address = "b", .master_port = 5},
       OnModelArts({{"MASTER_ADDR", "a"}, {"MASTER_PORT", "9"}}),
       "5/6 1/2 b:5"},
      {"Kubeflow's pods",
       {.ranks_per_node = 2},
       {{"RANK", "2"}, {"WORLD_SIZE", "3"}, {"MASTER_ADDR", "a"}, {"MASTER_PORT", "9"}},
       "5/6 1/2 a:9"},
      {"its WORLD_SIZE counts processes",
       {},
       {{"RANK", "1"},
        {"WORLD_SIZE", "8"},
        {"MASTER_ADDR", "a"},
        {"PET_NNODES", "2"},
        {"PET_NODE_RANK", "1"},
        {"PET_NPROC_PER_NODE", "4"}},
       "7/8 3/4 a:29500"},
      {"only torchrun's flags",
       {},
       {{"PET_NNODES", "2:2"},
        {"PET_NODE_RANK", "1"},
        {"PET_NPROC_PER_NODE", "auto"},
        {"PET_MASTER_ADDR", "a"},
        {"PET_MASTER_PORT", "9"}},
       "1/2 0/1 a:9"},
      {"RANK counts on through Volcano's tasks",
       {},
       {{"RANK", "1"}, {"WORLD_SIZE", "2"}, {"VC_TASK_INDEX", "0"}, {"MASTER_ADDR", "a"}},
       "1/2 0/1 a:29500"},
      {"one pod alone", {.nodes = 1, .master_port = 5}, OnModelArts({}), "7/8 7/8 127.0.0.1:5"},
  };
  for (const auto& [why, request, environment, last_rank] : kCases) {
    Variables got = PlanLaunch(request, Environment(environment)).ranks.back().variables;
    EXPECT_EQ(fmt::format("{}/{} {}/{} {}:{}", got["RANK"], got["WORLD_SIZE"], got["LOCAL_RANK"],
                          got["LOCAL_WORLD_SIZE"], got["MASTER_ADDR"], got["MASTER_PORT"]),
              last_rank)
        << why;
  }
}

TEST(LaunchPlan, DrawsANameAndAKeyOnlyForAJobOfOneNode) {
  const auto variables = [](int nodes) {
    return PlanLaunch({.nodes = nodes}, Environment({})).ranks[0].variables;
  };
  for (const char* name : {"DOPPIO_JOB_ID", "DOPPIO_JOB_TOKEN"}) {
    EXPECT_NE(variables(1).at(name), variables(1).at(name));
    EXPECT_FALSE(variables(2).contains(name));
  }
}

TEST(Launch, RefusesBeforeItStartsARank) {
  const struct {
    const char* environment;
    std::string arguments;
    const char* message;
  } kCases[] = {
      {"", "launch", "no command was given"},
      {"", "launch --nproc_per_node=2 train --solvr=x", R"(did you mean "--solver")"},
      {"", "launch ranktable --hosts=a:1", "caffe ranktable has no ranks to launch"},
      {"", "launch --nnodes=0 " + kTrain, R"(--nnodes: error: it is "0")"},
      {"", "launch --nnodes=2 --node_rank=2 " + kTrain, R"(--node_rank: error: it is "2")"},
      {"", "launch --nproc_per_node=0 " + kTrain, R"(--nproc_per_node: error: it is "0")"},
      {"", "launch --master_port=66660 " + kTrain, R"(--master_port: error: it is "66660")"},
      {"MASTER_PORT=66660", "launch " + kTrain, R"(MASTER_PORT: error: it is "66660")"},
      {"MA_NUM_HOSTS=two", "launch " + kTrain, R"(MA_NUM_HOSTS: error: it is "two")"},
      {"MA_NUM_HOSTS=2 VC_TASK_INDEX=2", "launch " + kTrain, R"(VC_TASK_INDEX: error: it is "2")"},
      {"MA_NUM_HOSTS=2 MA_VJ_NAME=j", "launch " + kTrain, "MA_TASK_NAME: error"},
      {"PMI_FD=9 PMI_SIZE=2 PMI_RANK=0", "launch " + kTrain, "started caffe launch 2 times"},
      {"PET_NNODES=1:4", "launch " + kTrain, R"(PET_NNODES: error: it is "1:4")"},
      {"PET_NNODES=2", "launch " + kTrain, "PET_NODE_RANK: error"},
      {"VC_WORKER_NUM=2 VC_TASK_INDEX=1", kTrain, "each of these nodes would train alone"},
      {"PET_NNODES=1:2", kTrain, "let torchrun --no-python"},
      {"PET_NNODES=2 PET_NODE_RANK=0", kTrain, "each of these nodes would train alone"},
      {"VC_WORKER_NUM=2 VC_TASK_INDEX=0", "launch " + kTrain, "(VC_WORKER_NUM=2), but not as one"},
      {"RANK=0 LOCAL_RANK=0 WORLD_SIZE=2", "launch " + kTrain, "leave the word launch out"},
      {"", "launch --rank_table=t --nnodes=2 " + kTrain, "--nnodes: error: it has no effect"},
      {"", "launch --local_rank=0 " + kTrain, "--local_rank: error: it has no effect"},
      {"", "launch --max_restarts=-1 " + kTrain, "--max_restarts: error: it is -1"},
      {"", "launch --max_restarts=1 doctor", "--max_restarts: error: caffe doctor has nothing"},
      {"", "launch --max_restarts=1 --resume=false " + kTrain, "--resume is turned off"},
      {"", kTrain + "--nnodes=2", "use caffe launch --nnodes"},
      {"", kTrain + "--interface=nosuch", R"(no interface "nosuch")"},
      {"", kTrain + "--connect_timeout=0", "--connect_timeout: error: it is 0"},
      {"", kTrain + "--timeout=-1", "--timeout: error: it is -1"},
      {"", kTrain + "--powersgd_rank=2", "--powersgd_rank: error: it has no effect"},
      {"", "check --solver=solver.prototxt --topology=t", "--topology: error: caffe check does"},
      {"", "doctor --compress=bf16", "--compress: error: caffe doctor does not"},
      {"", "doctor --reduce=nccl", "--reduce=nccl: error"},
      {"", "doctor --megabytes=0", "--megabytes: error"},
      {"", "doctor --slow_ratio=1", "--slow_ratio: error"},
  };
  const TinyJob job;
  for (const auto& [environment, arguments, message] : kCases) {
    const auto [status, log] = job.Caffe(arguments, {.environment = environment});
    EXPECT_EQ(status, 1) << arguments;
    EXPECT_THAT(log,
                AllOf(HasSubstr(message), Not(HasSubstr("Starting")), Not(HasSubstr("Fault"))));
  }
}

TEST(LocalRankFlag, MustAgreeWithTheLauncher) {
  const TinyJob job;
  const auto run = [&](const char* flag) {
    job.Write("rank.sh", fmt::format("exec {} {} check --solver=solver.prototxt --syntax_only",
                                     Tool("caffe"), flag));
    return RunShell(job.path(), Mpirun(2) + "sh rank.sh");
  };
  EXPECT_EQ(run("--local_rank=$OMPI_COMM_WORLD_RANK").status, 0);
  EXPECT_EQ(run("--local-rank $OMPI_COMM_WORLD_RANK").status, 0);
  EXPECT_THAT(run("--local-rank=0").output,
              HasSubstr("--local_rank: error: it is 0, but the launcher says that this is local "
                        "rank 1"));
}

// A shell in which `start FLAGS` begins an endless job and sets $launcher and $ranks, and `alive`
// prints how many of those ranks still run.
std::string Shell(const TinyJob& job, const std::string& script) {
  job.Write("script.sh", fmt::format(R"sh(
    export OMP_NUM_THREADS=1
    caffe={}
    set -m  # Else a command in the background ignores SIGINT.
    start() {{
      $caffe launch "$@" train --solver=solver.prototxt --set='max_iter: 1000000000 display: 0
        test_iter: [] test_interval: 0 base_lr: 0' >log 2>&1 &
      launcher=$!
      while kill -0 $launcher && ! grep -qs Solving log; do sleep 0.05; done
      ranks=($(grep -ls "^PPid:.$launcher$" /proc/[0-9]*/status | cut -d/ -f3))
    }}
    alive() {{
      for pid in ${{ranks[@]}}; do grep -s '^State:.[^Z]' /proc/$pid/status; done | wc -l
    }}
    rank() {{
      for pid in ${{ranks[@]}}; do grep -qzx RANK=$1 /proc/$pid/environ && echo $pid; done
    }}
    {})sh",
                                     Tool("caffe"), script));
  return RunShell(job.path(), "bash script.sh").output;
}

TEST(Launch, TrainsAsOneProcessWithIterSize) {
  const TinyJob job;
  job.Train("alone", "iter_size: 2");
  // What an outer launcher has left must not reach the ranks.
  const auto [status, log] =
      job.Caffe("launch --nnodes 1 --nproc-per-node 2 " + kTrain,
                {.environment = "OMPI_COMM_WORLD_SIZE=5 OMPI_COMM_WORLD_RANK=4 PMI_FD=9 RANK=7 "
                                "TORCHELASTIC_USE_AGENT_STORE=True"});
  ASSERT_EQ(status, 0) << log;
  EXPECT_THAT(job.Weights("solver_iter_6.caffemodel"),
              Pointwise(FloatNear(1e-4), job.Weights("alone_iter_6.caffemodel")));
}

TEST(Launch, TellsEachTerminalWhichRankFailed) {
  const TinyJob job;
  const std::string output = Shell(job, fmt::format(R"(
    launch="$caffe launch --nnodes=2 --nproc_per_node=2 --master_port={}"
    mkdir empty
    (cd empty && $launch --node_rank=1 train --solver=solver.prototxt) >second 2>&1 &
    $launch --node_rank=0 train --solver=solver.prototxt >first 2>&1
    echo "first: $?"; wait $!; echo "second: $?")",
                                                    FreePort()));
  EXPECT_THAT(output, AllOf(HasSubstr("first: 1"), HasSubstr("second: 1")));
  EXPECT_THAT(job.Read("first"), testing::ContainsRegex("Rank 2 on .* has failed"));
  EXPECT_THAT(job.Read("second"),
              AllOf(HasSubstr(R"(cannot read "solver.prototxt")"),
                    HasSubstr("ranks 2, 3 exited with status 1"), Not(HasSubstr("has failed"))));
}

TEST(Launch, PassesSignalsOn) {
  const struct {
    int signal;
    int status;
    const char* says;
  } kCases[] = {
      {SIGINT, 0, "Optimization stopped early."},
      {SIGQUIT, 128 + SIGQUIT, "died of signal 3"},
  };
  for (const auto& [signal, status, says] : kCases) {
    const TinyJob job;
    EXPECT_THAT(
        Shell(job, fmt::format(R"sh(ulimit -c 0; start --nproc_per_node=2; echo "before: $(alive)"
        kill -{} $launcher; wait $launcher; echo "status $?, after: $(alive)")sh",
                               signal)),
        AllOf(HasSubstr("before: 2"), HasSubstr(fmt::format("status {}, after: 0", status))));
    EXPECT_THAT(job.Read("log"), HasSubstr(says));
  }
}

TEST(Launch, EndsTheOthersWhenOneDies) {
  const TinyJob job;
  // Rank 0 is frozen, so it cannot end by itself.
  EXPECT_THAT(Shell(job, R"sh(start --nproc_per_node=2; kill -STOP $(rank 0); kill -KILL $(rank 1)
      wait $launcher; echo "status $?, alive: $(alive)")sh"),
              HasSubstr("status 1, alive: 0"));
  EXPECT_THAT(
      job.Read("log"),
      HasSubstr("rank 1 died of signal 9 (Killed); rank 0 stood still and had to be killed"));
}

TEST(Launch, GivesUpAfterItsRestarts) {
  const TinyJob job;
  const auto [status, log] = job.Caffe("launch --max_restarts=2 train --solver=absent");
  EXPECT_EQ(status, 1);
  EXPECT_EQ(CountOf(log, R"(cannot read "absent")"), 3) << log;
}

TEST(Launch, DoesNotRestartAJobThatItWasToldToStop) {
  const TinyJob job;
  // The frozen rank cannot stop in order, so the job fails.
  EXPECT_THAT(Shell(job, R"sh(start --nproc_per_node=2 --max_restarts=1; kill -STOP $(rank 1)
      kill -TERM $launcher; kill -KILL $(rank 1); wait $launcher; echo "status $?")sh"),
              HasSubstr("status 1"));
  EXPECT_THAT(job.Read("log"), Not(HasSubstr("Restarting")));
}

TEST(Launch, LeavesNoOrphanWhenItIsKilled) {
  const TinyJob job;
  EXPECT_THAT(Shell(job, R"sh(start --nproc_per_node=2; echo "before: $(alive)"
      kill -KILL $launcher
      for i in {1..200}; do [[ $(alive) == 0 ]] && break; sleep 0.05; done
      echo "after: $(alive)"; [[ $(alive) == 0 ]] || kill -KILL ${ranks[@]})sh"),
              AllOf(HasSubstr("before: 2"), HasSubstr("after: 0")));
}

std::string TableOf(const std::string& servers) {
  return R"({"version": "1.0", "status": "completed", "server_list": [)" + servers + "]}";
}

TEST(Launch, GivesEachRankOfATableItsFolder) {
  const TinyJob job;
  job.Write("table.json", TableOf(R"({"server_id": "127.0.0.1", "device": [
      {"device_id": "4", "rank_id": "0"}, {"device_id": "6", "rank_id": "1"}]})"));
  const std::string launch = "launch --rank_table=table.json ";
  const auto [status, log] =
      job.Caffe(launch + kTrain, {.environment = "DOPPIO_JOB_TOKEN=hush CLOUD_KEY=hush RANK=3"});
  ASSERT_EQ(status, 0) << log;
  EXPECT_THAT(job.Read("device_4/train.log"),
              AllOf(HasSubstr("2 ranks x 4"), HasSubstr("Optimization Done")));
  EXPECT_THAT(job.Read("device_6/env.log"),
              AllOf(HasSubstr("RANK_ID=1\n"), HasSubstr("DEVICE_ID=6\n"),
                    HasSubstr("OMP_NUM_THREADS=1\n"), Not(HasSubstr("hush"))));

  const ProcessResult failed = job.Caffe(launch + "train --solver=absent");
  EXPECT_EQ(failed.status, 1);
  EXPECT_THAT(failed.output, AllOf(HasSubstr("device_4/train.log says: "),
                                   HasSubstr(R"(cannot read "absent")"), HasSubstr("  fix: ")));
  EXPECT_THAT(job.Read("device_4/train.log"), Not(HasSubstr("Optimization Done")));
}

TEST(LaunchPlan, FindsThisServerInATable) {
  const TempDir folder;
  const auto plan = [&](const char* second, std::optional<int> node_rank) {
    const std::string table = TableOf(fmt::format(
        R"({{"server_id": "127.0.0.7", "device": [{{"device_id": "0", "rank_id": "0"}}]}},
           {{"server_id": "{}", "device": [{{"device_id": "5", "rank_id": "1"}}]}})",
        second));
    return PlanLaunch({.node_rank = node_rank, .rank_table = folder.Write("table.json", table)},
                      Environment({}))
        .ranks.at(0)
        .variables;
  };
  const Variables second = {{"RANK_ID", "1"}, {"RANK_SIZE", "2"}, {"DEVICE_ID", "5"}};
  EXPECT_THAT(plan("127.0.0.1", std::nullopt), IsSupersetOf(second));
  EXPECT_THAT(plan("127.0.0.8", 1), IsSupersetOf(second));
  EXPECT_THAT([&] { plan("127.0.0.8", std::nullopt); },
              testing::ThrowsMessage<Error>(HasSubstr(R"(--node_rank=0 for "127.0.0.7")")));
  const Environment platform(Variables{{"RANK_TABLE_FILE", folder.Path("table.json")}});
  EXPECT_THAT([&] { PlanLaunch({}, platform); },
              testing::ThrowsMessage<Error>(HasSubstr("give that file to --rank_table")));
}

}  // namespace
}  // namespace doppio::test
