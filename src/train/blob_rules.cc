#include "train/blob_rules.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <map>

#include "runtime/net.h"
#include "train/epochs.h"
#include "train/field_checks.h"
#include "train/rate_schedule.h"
#include "train/solver_settings.h"
#include "train/weight_average.h"

namespace doppio {
namespace {

struct WrittenRule {
  const caffe::UpdateRuleParameter* rule;
  TextOrigin origin;
};

// Returns the update_rule of each parameter that has one.
std::map<int, WrittenRule> WrittenRulesOf(const Net& net) {
  const NetDefinition& definition = net.definition();
  std::map<int, WrittenRule> rules;
  for (int index = 0; index < definition.net.layer_size(); ++index) {
    const caffe::LayerParameter& layer = definition.net.layer(index);
    const std::vector<ParameterTable::Use>& uses = net.layer_blobs()[index];
    for (int i = 0; i < std::min<int64_t>(layer.param_size(), std::ssize(uses)); ++i) {
      if (!layer.param(i).has_update_rule()) continue;
      const WrittenRule own{
          &layer.param(i).update_rule(),
          definition.layer_origins[index].Nested("param", i).Nested("update_rule")};
      const WrittenRule& first = rules.try_emplace(uses[i].parameter, own).first->second;
      if (first.rule->SerializeAsString() == own.rule->SerializeAsString()) continue;
      throw Error(own.origin.Where(),
                  fmt::format(R"(layer "{}": shared parameter "{}" has another update_rule at {})",
                              layer.name(), layer.param(i).name(), first.origin.Where()),
                  "write update_rule once, or the same each time");
    }
  }
  return rules;
}

// Returns a solver that has only the fields of `rule`. Each has the name of a solver's field.
caffe::SolverParameter AsSolver(const caffe::UpdateRuleParameter& rule) {
  caffe::SolverParameter solver;
  if (rule.has_type()) solver.set_type(rule.type());
  if (rule.has_momentum()) solver.set_momentum(rule.momentum());
  if (rule.has_momentum2()) solver.set_momentum2(rule.momentum2());
  if (rule.has_delta()) solver.set_delta(rule.delta());
  if (rule.has_rms_decay()) solver.set_rms_decay(rule.rms_decay());
  if (rule.has_muon_param()) *solver.mutable_muon_param() = rule.muon_param();
  if (rule.has_max_iter()) solver.set_max_iter(rule.max_iter());
  if (rule.has_max_epochs()) solver.set_max_epochs(rule.max_epochs());
  return solver;
}

// Returns the solver with the fields of `own` in place of its own, each placed where it was
// written.
SolverDefinition Overlaid(SolverDefinition definition, const SolverDefinition& own) {
  const std::string& type = own.solver.type();
  if (type == "AdaGrad" || type == "RMSProp") definition.solver.clear_momentum();
  definition.solver.MergeFrom(own.solver);
  const google::protobuf::Descriptor& fields = *caffe::UpdateRuleParameter::descriptor();
  for (int i = 0; i < fields.field_count(); ++i) {
    const std::string name(fields.field(i)->name());
    if (own.origin.Has(name))
      definition.origin = definition.origin.Redirect(name, own.origin, name);
  }
  return definition;
}

}  // namespace

std::vector<std::string> BlobTypesIn(const caffe::NetParameter& net) {
  std::vector<std::string> types;
  for (const caffe::LayerParameter& layer : net.layer()) {
    for (const caffe::ParamSpec& spec : layer.param()) {
      if (spec.update_rule().has_type()) types.push_back(spec.update_rule().type());
    }
  }
  return types;
}

BlobRules::BlobRules(const Job& job, int trained, SolverDefinition& definition, Net& train,
                     int64_t shards)
    : spec_{.rule = UpdateRuleOf(definition, shards),
            .parameters = trained,
            .averages = definition.solver.ema_decay() > 0} {
  const std::map<int, WrittenRule> all = WrittenRulesOf(train);
  for (int index = 0; index < spec_.parameters; ++index) {
    const Parameter& parameter = job.parameters[index];
    caffe::UpdateRuleParameter rule;
    TextOrigin origin;
    const auto found = all.find(index);
    if (found != all.end()) {
      rule = *found->second.rule;
      origin = found->second.origin;
      if (parameter.lr_mult == 0)
        notices_.push_back(origin.Where() + ": update_rule has no effect: the blob does not learn");
    }
    const bool is_matrix = parameter.shape.rank() > 1;
    if (rule.type() == "Muon" && !is_matrix) {
      throw Error(origin.Where("type"),
                  fmt::format(R"(layer "{}": Muon needs a matrix, but blob {} has the shape {})",
                              parameter.layer, parameter.position, parameter.shape.ToString()),
                  R"(give this blob another type, such as "AdamW")");
    }
    // Muon leaves vectors to AdamW. That keeps a frozen matrix as it is, too, and at no cost.
    const std::string& type = rule.has_type() ? rule.type() : definition.solver.type();
    if (type == "Muon" && (!is_matrix || parameter.lr_mult == 0)) rule.set_type("AdamW");
    if (rule.ByteSizeLong() > 0)
      spec_.rule_of_parameter[index] = Add(definition, rule, origin, train, shards);
  }
}

// Returns the rule's number.
int BlobRules::Add(SolverDefinition& definition, const caffe::UpdateRuleParameter& written,
                   const TextOrigin& origin, Net& train, int64_t shards) {
  const auto known = std::ranges::find(written_, written.SerializeAsString());
  if (known != written_.end()) return static_cast<int>(known - written_.begin()) + 1;
  if (std::ssize(written_) + 1 == kMostRules) {
    throw Error(origin.Where().empty() ? train.definition().origin.Where() : origin.Where(),
                fmt::format("the net has more than {} different update rules", kMostRules - 1),
                "let blobs share a rule, and tell them apart by lr_mult and decay_mult");
  }
  SolverDefinition own{.solver = AsSolver(written), .origin = origin};
  if (!written.has_type()) own.solver.set_type(definition.solver.type());
  spec_.blob_rules.push_back(UpdateRuleOf(Overlaid(definition, own), shards));
  std::ranges::move(UnusedRuleSettings(own), std::back_inserter(notices_));

  FieldChecks checks(origin);
  checks.RequireAtLeast("max_iter", written.max_iter(), 0);
  checks.ThrowIfAny();
  CheckEpochFields(own);
  ResolveEpochs(own, train, shards);
  if (own.epoch_iterations > 0) definition.epoch_iterations = own.epoch_iterations;
  ends_.push_back(own.solver.has_max_iter() ? std::optional(own.solver.max_iter()) : std::nullopt);
  written_.push_back(written.SerializeAsString());
  return static_cast<int>(written_.size());
}

StepState BlobRules::RatesAt(const SolverDefinition& definition, int iteration,
                             int& current_step) const {
  const int step_before = current_step;
  StepState state{.rate = RateAt(definition, iteration, current_step),
                  .corrections = CorrectionsAt(definition, spec_.rule, iteration),
                  .average_share = AverageShareAt(definition.solver, iteration)};
  for (size_t i = 0; i < ends_.size(); ++i) {
    RuleStep& own = state.blob_rules[i];
    own = {state.rate, CorrectionsAt(definition, spec_.blob_rules[i], iteration)};
    if (!ends_[i]) continue;
    if (int step = step_before; iteration < *ends_[i]) {
      own.rate = RateAt(definition, iteration, step, *ends_[i]);
    } else {
      own.rate = own.corrections.momentum = 0;
    }
  }
  return state;
}

}  // namespace doppio
