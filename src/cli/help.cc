#include "cli/help.h"

#include <fmt/core.h>

#include "base/module.h"
#include "base/text.h"
#include "base/version.h"
#include "cli/flag_values.h"
#include "comm/transport/mpi/mpi_of_build.h"
#include "comm/transport/zeromq/zeromq_communicator.h"
#include "device/cpu/cpu_options.h"

namespace doppio {
namespace {

constexpr size_t kHelpColumns = 80;
constexpr size_t kMeaningColumn = 28;
constexpr const char* kPurpose = "train, test and deploy Caffe nets on many cores and machines";

std::string UsageOf(const Verb& verb) {
  std::string usage =
      fmt::format("{}caffe {}", verb.takes_ranks ? "[mpirun -n RANKS] " : "", verb.name);
  if (!verb.arguments.empty()) usage += " " + verb.arguments;
  if (!verb.groups.empty()) usage += " [FLAGS]";
  return verb.operand.empty()
             ? usage
             : fmt::format("{} {}{}", usage, verb.operand, verb.takes_one_operand ? "" : "...");
}

std::string SpellingOf(const VerbFlag& flag) {
  const bool is_on = FlagInfo(flag.name).default_value == "true";
  return "--" + flag.name + (is_on ? "=false" : flag.value.empty() ? "" : "=" + flag.value);
}

std::string MeaningOf(const VerbFlag& flag) {
  const gflags::CommandLineFlagInfo info = FlagInfo(flag.name);
  const bool has_default =
      info.type != "bool" && !info.default_value.empty() && info.default_value != "0";
  return (flag.meaning.empty() ? info.description : flag.meaning) +
         (has_default ? fmt::format(" (default: {})", info.default_value) : "");
}

// Formats one entry of the help: `term`, and then `meaning`, wrapped and indented to `column`.
std::string HelpEntry(const std::string& term, const std::string& meaning, size_t column) {
  std::string text;
  std::string line = "  " + term + " ";
  for (const std::string& word : Split(meaning, ' ')) {
    const bool is_first = text.empty() && line.size() == term.size() + 3;
    if (is_first ? line.size() >= column : line.size() + 1 + word.size() > kHelpColumns) {
      text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
      line.clear();
    }
    line.resize(std::max(line.size(), column - 1), ' ');
    line += " " + word;
  }
  return text + line + '\n';
}

std::string Roff(const std::string& text) {
  std::string escaped = "\\&";  // So that a dot may come first.
  for (const char c : text) escaped += c == '-' ? "\\-" : c == '\\' ? "\\e" : std::string(1, c);
  return escaped;
}

}  // namespace

std::string Overview() {
  std::string text =
      fmt::format("Doppio: {}.\n\nusage: [mpirun -n RANKS] caffe COMMAND [FLAGS]\n\n", kPurpose);
  for (const Verb& verb : Verbs()) text += HelpEntry(verb.name, verb.summary, /*column=*/16);
  return text +
         fmt::format("\nExample:\n  {}\n\ncaffe --version shows the commit and the back ends.\n",
                     Verbs().front().example);
}

std::string HelpOn(const Verb& verb) {
  std::string text =
      fmt::format("caffe {}: {}\n\nusage: {}\n", verb.name, verb.summary, UsageOf(verb));
  for (const FlagGroup& group : verb.groups) {
    text += fmt::format("\n{}:\n", group.title);
    for (const VerbFlag& flag : group.flags)
      text += HelpEntry(SpellingOf(flag), MeaningOf(flag), kMeaningColumn);
  }
  return text + fmt::format("\nExample:\n  {}\n", verb.example);
}

std::string VersionText() {
  const std::string gpu = HasModule("cuda") ? "CUDA with cuDNN and cuBLAS" : "none";
  return fmt::format(
      "caffe version {}\ncommit: {}\nCPU: {} kernels, oneDNN, OpenBLAS\nGPU: {}\nranks: {}, "
      "{}{}\n",
      Version(), Commit(), DefaultVectorKernels().name, gpu, MpiOfBuild(), ZeroMqName(),
      HasModule("nccl") ? ", NCCL" : "");
}

std::string ManualPage() {
  std::string page = fmt::format(
      ".TH CAFFE 1 \"\" \"{}\" \"Doppio Manual\"\n.nh\n.ad l\n.SH NAME\ncaffe \\- {}\n.SH "
      "SYNOPSIS\n",
      Version(), kPurpose);
  for (const Verb& verb : Verbs()) page += Roff(UsageOf(verb)) + "\n.br\n";
  page += R"(.SH DESCRIPTION
Doppio reads Caffe's prototxt files, stores and snapshots as they are.
N ranks train as one Caffe process does with N times the iter_size.
The log goes to standard error.
.SH COMMANDS
)";
  for (const Verb& verb : Verbs()) {
    page += fmt::format(".SS {}\n{}\n.PP\n.EX\n{}\n.EE\n", verb.name, Roff(verb.summary),
                        Roff(verb.example));
    for (const FlagGroup& group : verb.groups) {
      for (const VerbFlag& flag : group.flags) {
        page += fmt::format(".TP\n\\fB{}\\fR\n{}\n", Roff(SpellingOf(flag)), Roff(MeaningOf(flag)));
      }
    }
  }
  return page + R"(.SH EXIT STATUS
0 on success, and 1 on any error, on every rank.
.SH SEE ALSO
mpirun(1), and the manual in share/doc/doppio.
The tools beside caffe, such as convert_imageset, answer \-\-help.
)";
}

std::string BashCompletion() {
  std::string names;
  std::string flags;
  for (const Verb& verb : Verbs()) {
    names += " " + verb.name;
    flags += fmt::format("      {}) flags+='", verb.name);
    for (const FlagGroup& group : verb.groups) {
      for (const VerbFlag& flag : group.flags) flags += " " + SpellingOf(flag);
    }
    flags += "' ;;\n";
  }
  return fmt::format(
      R"sh(# bash completion for caffe(1). Where it offers nothing, bash offers files.
_caffe() {{
  local verbs='{0}' flags=' --help' verb='' word choices='' words
  read -ra words <<<"${{COMP_LINE:0:COMP_POINT}}."
  local typed=${{words[-1]%.}}
  for word in "${{words[@]:1:${{#words[@]}}-2}}"; do
    [[ "$verbs " == *" $word "* ]] && verb=$word
    case $word in
{1}    esac
  done
  if [[ $typed == -*=* ]]; then
    for word in $flags; do
      [[ $word == "${{typed%%=*}}="* ]] || continue
      word=${{word#*=}}
      [[ $word == *'|'* || $word == false ]] && choices=" ${{word//|/ }}"
    done
    choices=${{choices/ N / }} typed=${{typed#*=}}
  elif [[ $typed == -* ]]; then
    for word in $flags; do choices+=" ${{word/=*/=}}"; done
  elif [[ $verb == '' || $verb == launch || $verb == help ]]; then
    choices=$verbs
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$typed")
  [[ ${{COMPREPLY[0]:-}} != *= ]] || compopt -o nospace 2>/dev/null
  return 0
}}
complete -o default -F _caffe caffe
)sh",
      names, flags);
}

}  // namespace doppio
