#pragma once

#include <utility>

namespace doppio {

class OpType;

// One of the structs in graph/ops/, which hold an op's settings, as a value of a single type.
// Each such struct has a `static const OpType kType`, whose address identifies its kind.
class Op {
 public:
  template <typename Kind, const OpType* Type = &Kind::kType>
  Op(Kind settings)  // NOLINT(google-explicit-constructor)
      : type_(Type), settings_(new Settings<Kind>(std::move(settings))) {}
  Op(const Op& other) : type_(other.type_), settings_(other.settings_->Clone()) {}
  Op(Op&& other) noexcept : type_(other.type_), settings_(std::exchange(other.settings_, {})) {}
  Op& operator=(Op other) noexcept {
    type_ = other.type_;
    std::swap(settings_, other.settings_);
    return *this;
  }
  ~Op() { delete settings_; }

  const OpType& type() const { return *type_; }

  // Returns the settings, or null if the op is of another kind.
  template <typename Kind>
  Kind* As() {
    return type_ == &Kind::kType ? &static_cast<Settings<Kind>*>(settings_)->value : nullptr;
  }
  template <typename Kind>
  const Kind* As() const {
    return const_cast<Op*>(this)->As<Kind>();
  }

  // Returns the settings. Requires: the op is of that kind.
  template <typename Kind>
  Kind& Get() {
    if (type_ != &Kind::kType) FailToBe(Kind::kType);
    return static_cast<Settings<Kind>*>(settings_)->value;
  }
  template <typename Kind>
  const Kind& Get() const {
    return const_cast<Op*>(this)->Get<Kind>();
  }

 private:
  struct AnySettings {
    virtual ~AnySettings() = default;
    virtual AnySettings* Clone() const = 0;
  };
  template <typename Kind>
  struct Settings final : AnySettings {
    explicit Settings(Kind settings) : value(std::move(settings)) {}
    AnySettings* Clone() const override { return new Settings(value); }
    Kind value;
  };

  [[noreturn]] void FailToBe(const OpType& expected) const;

  const OpType* type_;
  // Owned. It is a bare pointer since every kernel file reads this header, and <memory> is slow to
  // compile, above all for nvcc.
  AnySettings* settings_;
};

}  // namespace doppio
