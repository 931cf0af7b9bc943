// Data that must belong together: images and targets, class names, and the parts of a split.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <string>
#include <vector>

#include "support/image_files.h"
#include "support/net_text.h"
#include "support/store_builder.h"
#include "support/tiny_job.h"

namespace doppio::test {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::Gt;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::SizeIs;

// A job without a test net that learns nothing, and so logs the loss of its first weights.
class PairedJob : public TinyJob {
 public:
  PairedJob() {
    Write("solver.prototxt", R"(net: "net.prototxt" base_lr: 0 lr_policy: "fixed" max_iter: 4
                                display: 1 random_seed: 3 snapshot_after_train: false)");
    WriteRandomStore(Path("eight"), 8, {1, 8, 8}, 2, /*seed=*/1);
    WriteRandomStore(Path("seven"), 7, {1, 8, 8}, 2, /*seed=*/1);
  }

  ProcessResult Run(const std::string& net, int ranks = 1) const {
    Write("net.prototxt", net);
    return Caffe("train --solver=solver.prototxt", {.ranks = ranks});
  }

  std::vector<float> Losses(const std::string& net, int ranks = 1) const {
    const ProcessResult result = Run(net, ranks);
    EXPECT_EQ(result.status, 0) << result.output;
    std::vector<float> losses = NumbersAfter(result.output, "Train net output #0: loss = ");
    EXPECT_THAT(losses, SizeIs(4));
    return losses;
  }

  void ExpectRefusal(const std::string& net, const std::string& cause, int ranks = 1) const {
    for (const ProcessResult& result :
         {Run(net, ranks),
          Caffe(fmt::format("check --solver=solver.prototxt --ranks={}", ranks))}) {
      EXPECT_EQ(result.status, 1);
      EXPECT_THAT(result.output, AllOf(HasSubstr(cause), Not(HasSubstr("Solving"))));
    }
  }

  void Convert(const std::string& arguments) const {
    const ProcessResult result =
        RunShell(path(), Tool("convert_imageset") + " --gray " + arguments);
    ASSERT_EQ(result.status, 0) << result.output;
  }

  // Writes FOLDER/PREFIX0.png and so on, and lists them in the file FOLDER.txt.
  void WriteImages(const std::string& folder, const std::string& prefix, int count) const {
    std::filesystem::create_directory(Path(folder));
    std::string list;
    for (int i = 0; i < count; ++i) {
      Write(fmt::format("{}/{}{}.png", folder, prefix, i), ImageFile(RandomImage(4, 4, 1, i)));
      list += fmt::format("{}{}.png 0\n", prefix, i);
    }
    Write(folder + ".txt", list);
  }
};

std::string Store(const std::string& tops, const std::string& source,
                  const std::string& transform = "",
                  const std::string& settings = "batch_size: 2") {
  return Layer("Data", "", tops,
               fmt::format("transform_param {{ {} }} data_param {{ source: '{}' {} }}", transform,
                           source, settings));
}

// The Scale starts as the identity, so the loss is 0 just if x and y are the same pixels.
const std::string kGuess = Layer("Scale", "x", "guess");
const std::string kCompare = kGuess + Layer("EuclideanLoss", "guess y", "loss");
const std::string kCut = "crop_size: 5 mirror: true";

TEST(PairedLayers, CropMirrorAndResizeWithOneDraw) {
  const PairedJob job;
  for (const std::string& transform :
       {kCut, kCut + " pad: 2", kCut + " random_resize_param { min_size: 6 max_size: 12 }",
        kCut + " random_aspect_ratio_param { min_area_ratio: 0.3 }",
        kCut + " shorter_side: 6 pad: 2 pad_mode: REFLECT mirror_mode: ALTERNATE",
        std::string("random_rotation_param { degrees: 90 }")}) {
    SCOPED_TRACE(transform);
    EXPECT_THAT(
        job.Losses(Store("x", "eight", transform) + Store("y", "eight", transform) + kCompare),
        Each(0.0F));
  }
  const std::string shuffled = "batch_size: 3 shuffle: true";
  EXPECT_THAT(job.Losses(Store("y", "eight", kCut, shuffled) + Store("x", "eight", kCut, shuffled) +
                             kCompare,
                         /*ranks=*/3),
              Each(0.0F));
}

TEST(PairedLayers, MustMoveTheirPixelsAlike) {
  const PairedJob job;
  const std::string padded = kCut + " pad: 1 ";
  const std::string rest = Store("y", "eight", padded) + kCompare;
  for (const auto& [setting, cause] :
       {std::pair("mirror_mode: ALTERNATE", "their mirror_mode differs"),
        {"pad_mode: REFLECT", "their pad_mode differs"},
        {"random_rotation_param { degrees: 9 }", "their random_rotation_param differs"},
        {"trivial_augment: true", "trivial_augment both moves pixels"}}) {
    job.ExpectRefusal(Store("x", "eight", padded + setting).append(rest), cause);
  }
}

TEST(PairedLayers, AreFoundBehindOtherLayers) {
  const PairedJob job;
  const std::string pair = Store("x", "eight", kCut) + Store("y", "eight", kCut);
  const std::string sum = "reduction_param { operation: ASUM } loss_weight: 1";
  const struct {
    const char* why;
    std::string net;
  } kCases[] = {
      {"an L1 loss made by hand",
       pair + kGuess + Layer("Eltwise", "guess y", "gap", "eltwise_param { coeff: [1, -1] }") +
           Layer("Reduction", "gap", "loss", sum)},
      {"a target that also gives a Crop its size", pair + kGuess + Layer("Crop", "guess y", "cut") +
                                                       Layer("Flatten", "y", "flat") +
                                                       Layer("EuclideanLoss", "cut flat", "loss")},
      {"channels of one input",
       pair + Layer("Concat", "x y", "both") + Layer("Scale", "both", "scaled") +
           Layer("Slice", "scaled", "a b") + Layer("EuclideanLoss", "a b", "loss")},
      {"two sets of different lengths in one batch",
       Store("x1", "eight", kCut) + Store("x2", "seven", kCut) + Store("y1", "eight", kCut) +
           Store("y2", "seven", kCut) + Layer("Concat", "x1 x2", "x", "concat_param { axis: 0 }") +
           Layer("Concat", "y1 y2", "y", "concat_param { axis: 0 }") + kCompare},
  };
  for (const auto& [why, net] : kCases) EXPECT_THAT(job.Losses(net), Each(0.0F)) << why;
}

TEST(PairedLayers, LeaveTheDrawsOfTheInputAsTheyAreAlone) {
  const PairedJob job;
  const std::string rest = kGuess + Layer("Reduction", "guess", "loss", "loss_weight: 1");
  const std::string x = Store("x", "eight", kCut);
  EXPECT_EQ(
      job.Losses(Store("y", "eight", kCut) + x + rest + Layer("EuclideanLoss", "guess y", "z")),
      job.Losses(x + rest));
}

TEST(PairedLayers, ThatWouldComeApartAreRefused) {
  const PairedJob job;
  WriteRandomStore(job.Path("large"), 8, {1, 10, 10}, 2, /*seed=*/1);
  WriteRandomStore(job.Path("small"), 8, {1, 5, 5}, 2, /*seed=*/1);
  const struct {
    std::string x;
    std::string y;
    const char* cause;
  } kCases[] = {
      {Store("x", "eight"), Store("y", "seven"), R"("seven" has 7 records in batches of 2 and)"},
      {Store("x", "eight", "", "batch_size: 2 shuffle: true"), Store("y", "eight"), "shuffles"},
      {Store("x", "eight", "mirror: true"), Store("y", "eight"), "only one of them mirrors"},
      {Store("x", "eight", "crop_size: 5"), Store("y", "small"), "it has no crop on images of 5x5"},
      {Store("x", "eight", kCut), Store("y", "large", kCut), "crop_size 5 on images of 10x10"},
      {Store("x", "eight", kCut + " random_resize_param { min_size: 6 }"),
       Store("y", "eight", kCut), "after resizing"},
  };
  for (const auto& [x, y, cause] : kCases)
    job.ExpectRefusal(fmt::format("{}{}{}", x, y, kCompare), cause);
  WriteRandomStore(job.Path("part0"), 8, {1, 8, 8}, 2, /*seed=*/1);
  WriteRandomStore(job.Path("part1"), 8, {1, 8, 8}, 2, /*seed=*/2);
  job.ExpectRefusal(Store("x", "part%#") + Store("y", "eight") + kCompare,
                    "only one of them has a source for each rank", /*ranks=*/2);
}

TEST(PairedLayers, LeaveIndependentSourcesAlone) {
  const PairedJob job;
  WriteRandomStore(job.Path("one"), 1, {1, 5, 5}, 2, /*seed=*/1);
  WriteRandomStore(job.Path("vectors"), 8, {3, 1, 1}, 2, /*seed=*/1);
  const std::string x = Store("x label", "eight", kCut) + Layer("Silence", "label", "");
  const std::string other = Store("y", "seven", kCut, "batch_size: 2 shuffle: true");
  const std::string towers = kGuess + Layer("Scale", "y", "second");
  const struct {
    const char* why;
    std::string net;
  } kCases[] = {
      {"two views of one image, whose crops must differ",
       x + Store("y", "eight", kCut) + towers + Layer("EuclideanLoss", "guess second", "loss")},
      {"siamese towers whose label is computed",
       Store("x label", "eight", kCut) +
           Store("y mark", "seven", kCut, "batch_size: 2 shuffle: true") + towers +
           Layer("Eltwise", "label mark", "same", "eltwise_param { operation: PROD }") +
           Layer("ContrastiveLoss", "guess second same", "loss",
                 "contrastive_loss_param { margin: 1e4 }")},
      {"a labelled and an unlabelled set",
       x + other + Layer("Concat", "x y", "both", "concat_param { axis: 0 }") +
           Dense("both", "all", 2) + Layer("Slice", "all", "a b", "slice_param { axis: 0 }") +
           Layer("Silence", "b", "") + Layer("SoftmaxWithLoss", "a label", "loss")},
      {"noise from a store", x + other + Layer("Eltwise", "x y", "noisy") +
                                 Layer("Scale", "noisy", "z") +
                                 Layer("EuclideanLoss", "z x", "loss")},
      {"a constant target", x + Store("y", "one") + kCompare},
      {"a vector for each image, which has nothing to mirror",
       x + Store("y", "vectors") + Dense("x", "z", 3) + Layer("EuclideanLoss", "z y", "loss")},
  };
  for (const auto& [why, net] : kCases) EXPECT_THAT(job.Losses(net), Each(Gt(0))) << why;
}

TEST(PairedStores, MustHaveLostTheSameImagesAndKeptOneOrder) {
  const PairedJob job;
  job.WriteImages("images", "photo_", 9);
  job.WriteImages("masks", "mask_", 9);
  job.Convert("images/ images.txt in_order");
  job.Convert("--shuffle images/ images.txt shuffled");
  // The same files in another order are pairs that somebody has chosen.
  job.Losses(Store("x", "in_order") + Store("y", "shuffled") + kCompare);

  job.Write("images/photo_3.png", "damaged");
  job.Write("masks/mask_5.png", "damaged");
  job.Convert("images/ images.txt x");
  job.Convert("masks/ masks.txt y");
  const std::string net = Store("x", "x") + Store("y", "y") + kCompare;
  job.ExpectRefusal(net, R"(record 3 is "00000003_mask_3.png" in "y" and "00000004_photo_4.png")");

  // One list keeps its bad lines and the other loses them, so only the names agree.
  job.Write("images/photo_5.png", "damaged");
  job.Edit("masks.txt", "mask_3.png 0\n", "");
  job.Convert("--overwrite images/ images.txt x");
  job.Convert("--overwrite masks/ masks.txt y");
  EXPECT_THAT(job.Losses(net), Each(0.0F));
}

TEST(PairedLists, MustHoldNamesakesSideBySide) {
  const PairedJob job;
  job.WriteImages("images", "", 9);
  job.WriteImages("masks", "", 9);
  for (int i = 0; i < 9; ++i) {
    job.Write(fmt::format("masks/{}.png", i), ImageFile(RandomImage(4, 4, 1, 100 + i)));
  }
  const auto list = [](const char* top, const char* folder) {
    return Layer("ImageData", "", top,
                 fmt::format("image_data_param {{ source: '{0}.txt' root_folder: '{0}/' "
                             "batch_size: 2 is_color: false }}",
                             folder));
  };
  const std::string lists = list("x", "images") + list("y", "masks") + kCompare;
  job.Losses(lists);
  job.Convert("--shuffle masks/ masks.txt shuffled");
  job.Convert("images/ images.txt in_order");
  const std::string masks = Store("y", "shuffled") + kCompare;
  for (const std::string& images : {list("x", "images"), Store("x", "in_order")}) {
    job.ExpectRefusal(images + masks, "same names in different orders");
  }
  job.Edit("images.txt", "3.png 0\n", "");
  job.Edit("masks.txt", "7.png 0\n", "");
  job.ExpectRefusal(lists, R"(record 3 is "00000003_3.png" in "masks.txt" and "00000003_4.png")");
}

TEST(PairedLayers, IncludeStreamsUnderOneLabel) {
  const PairedJob job;
  const std::string towers =
      Store("x label", "eight") + Store("y", "seven") + Dense("x", "a", 2) + Dense("y", "b", 2);
  job.ExpectRefusal(towers + Layer("ContrastiveLoss", "a b label", "loss"), "drift apart");
  job.ExpectRefusal(
      towers + Layer("Concat", "a b", "both") + Layer("SoftmaxWithLoss", "both label", "loss"),
      "drift apart");
}

TEST(SplitStores, NeedARankForEachPart) {
  const PairedJob job;
  job.WriteImages("images", "", 12);
  job.Convert("--shards=4 images/ images.txt 'part%#'");
  const std::string rest = Layer("Scale", "x", "guess") + Layer("EuclideanLoss", "guess x", "loss");
  const std::string net = Store("x", "part%#") + rest;
  // As on a host that has only the stores of its own ranks.
  RunShell(job.path(), "mv part2 kept; rm -r part3");
  job.ExpectRefusal(net, R"(4 parts, but the job has 2 ranks, so none would read "part2")", 2);
  EXPECT_THAT(job.Caffe("test --model=net.prototxt --weights=any").output,
              HasSubstr("4 parts, but the job has 1 rank"));

  RunShell(job.path(), "mv kept part2");  // It stays behind from the earlier split.
  job.Convert("--overwrite --shards=2 images/ images.txt 'part%#'");
  EXPECT_THAT(job.Losses(net, 2), Each(0.0F));

  for (const char* list : {"list0", "list1", "list2"}) job.Write(list, "images/0.png 0\n");
  job.ExpectRefusal(
      Layer("ImageData", "", "x", "image_data_param { source: 'list%#' batch_size: 1 }") + rest,
      "3 parts, but the job has 2 ranks", 2);
}

TEST(ClassLists, MustAgreeWhereTheyMeetTheSameScores) {
  const TinyJob job;
  job.Write("train_lmdb.classes.txt", "ant\nbee\ncow\ndog\n");
  job.Write("test_lmdb.classes.txt", "ant\ncow\ndog\n");
  for (const char* verb : {"train", "check"}) {
    const ProcessResult result = job.Caffe(fmt::format("{} --solver=solver.prototxt", verb));
    EXPECT_EQ(result.status, 1);
    EXPECT_THAT(result.output,
                AllOf(HasSubstr(R"(label 1 is "cow" in store "test_lmdb", but "bee" in store "tr)"),
                      HasSubstr("--classes=train_lmdb.classes.txt")));
  }
  job.Write("test_lmdb.classes.txt", "ant\nbee\ncow\n");
  job.Train("shorter");

  const PairedJob tasks;
  tasks.Write("eight.classes.txt", "ant\nbee\n");
  tasks.Write("seven.classes.txt", "red\nblue\n");
  const std::string stores = Store("x label", "eight") + Store("y colour", "seven");
  tasks.Losses(stores + Dense("x", "a", 2) + Layer("SoftmaxWithLoss", "a label", "loss") +
               Dense("y", "b", 2) + Layer("SoftmaxWithLoss", "b colour", "other"));
  tasks.ExpectRefusal(stores + Layer("Concat", "x y", "both", "concat_param { axis: 0 }") +
                          Layer("Concat", "label colour", "labels", "concat_param { axis: 0 }") +
                          Dense("both", "a", 2) + Layer("SoftmaxWithLoss", "a labels", "loss"),
                      R"(label 0 is "red" in store "seven", but "ant")");
}

TEST(ClassLists, AreComparedBesideTheSolverToo) {
  const TinyJob job;
  job.Write("train_lmdb.classes.txt", "ant\nbee\ncow\ndog\n");
  job.Write("test_lmdb.classes.txt", "bee\nant\ncow\ndog\n");
  const ProcessResult result = RunShell(job.path(), "mkdir away && cd away && " + Tool("caffe") +
                                                        " check --solver=../solver.prototxt");
  EXPECT_THAT(result.output, HasSubstr(R"(label 0 is "bee")"));
}

TEST(ClassLists, OfSeveralTasksNameNoModel) {
  const PairedJob job;
  job.Write("eight.classes.txt", "ant\nbee\n");
  job.Write("seven.classes.txt", "red\nblue\n");
  job.Write("net.prototxt", Store("x label", "eight") + Store("y colour", "seven") +
                                Dense("x", "a", 2) + Layer("SoftmaxWithLoss", "a label", "loss") +
                                Dense("y", "b", 2) + Layer("SoftmaxWithLoss", "b colour", "other"));
  job.Train("run", "snapshot_after_train: true");
  EXPECT_THAT(job.Read("run_iter_4.caffemodel"), Not(HasSubstr("ant")));
}

TEST(TestCoverage, IsLoggedOnce) {
  const TinyJob job;  // Its test net reads batches of 3.
  EXPECT_EQ(CountOf(job.Train("run", "", 2), R"(test_iter covers 15 of the 17 records of "test_l)"),
            1);
  EXPECT_THAT(
      job.Caffe("test --model=net.prototxt --weights=run_iter_6.caffemodel").output,
      HasSubstr(R"(--iterations covers 17 of the 17 records of "test_lmdb", and reads 150)"));
}

}  // namespace
}  // namespace doppio::test
