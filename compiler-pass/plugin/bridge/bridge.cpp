// What LLVM's C API lacks: registering a pass, analyses, and reshaping control flow. Every
// decision is made in Rust; src/llvm/bridge.rs documents each function. This is compiled once for each
// version of LLVM.

#include "llvm/Analysis/BlockFrequencyInfo.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/ProfileSummaryInfo.h"
#include "llvm/Analysis/ScalarEvolution.h"
#include "llvm/Analysis/TargetLibraryInfo.h"
#include "llvm/IR/DebugInfoMetadata.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/LoopUtils.h"
#include "llvm/Transforms/Utils/ModuleUtils.h"
#include "llvm/Transforms/Utils/PromoteMemToReg.h"
#include "llvm/Transforms/Utils/SizeOpts.h"
#if LLVM_VERSION_MAJOR >= 22
#include "llvm/Plugins/PassPlugin.h"
#else
#include "llvm/Passes/PassPlugin.h"
#endif

using namespace llvm;

extern "C" void concord_run(Module *, FunctionAnalysisManager *, bool link_time_follows);

namespace {

#if LLVM_VERSION_MAJOR >= 23
template <typename Pass> using PassBase = RequiredPassInfoMixin<Pass>;
bool is_branch(Instruction *instruction) { return isa<CondBrInst, UncondBrInst>(instruction); }
#else
template <typename Pass> using PassBase = PassInfoMixin<Pass>;
bool is_branch(Instruction *instruction) { return isa<BranchInst>(instruction); }
#endif

struct Frame {
  const void *call;
  const char *function;
  size_t function_size;
  const char *file;
  size_t file_size;
  unsigned line;
};

struct ProbePass : PassBase<ProbePass> {
  bool may_precede_link_time;

  explicit ProbePass(bool may_precede_link_time) : may_precede_link_time(may_precede_link_time) {}

  PreservedAnalyses run(Module &module, ModuleAnalysisManager &analyses) {
    // A pass over functions can get this only if it is there already.
    analyses.getResult<ProfileSummaryAnalysis>(module);
    auto &proxy = analyses.getResult<FunctionAnalysisManagerModuleProxy>(module);
    // LLVM 19 does not tell a plugin what the pipeline is for. But clang sets this flag with -flto.
    bool link_time_follows =
        may_precede_link_time && (LLVM_VERSION_MAJOR >= 20 || module.getModuleFlag("EnableSplitLTOUnit"));
    concord_run(&module, &proxy.getManager(), link_time_follows);
    return PreservedAnalyses::none();
  }

  // Makes the pass run at -O0 too.
  static bool isRequired() { return true; }
};

// The next instruction that becomes machine code.
Instruction *next_real(Instruction *instruction) {
  do
    instruction = instruction->getNextNode();
  while (isa<LifetimeIntrinsic, AssumeInst, NoAliasScopeDeclInst>(instruction));
  return instruction;
}

unsigned stack_arguments(FunctionType *type) {
  int integers = 0, floats = 0;
  for (Type *parameter : type->params())
    ++(parameter->isIntOrPtrTy() ? integers : floats);
  return std::max(integers - 6, 0) + std::max(floats - 8, 0);
}

// A call that needs more room for arguments than its caller was given can never become a jump.
bool can_return_result_of(CallInst *call, Value *returned) {
  return call->isTailCall() && (!returned || returned == call || isa<UndefValue>(returned)) &&
         stack_arguments(call->getFunctionType()) <=
             stack_arguments(call->getFunction()->getFunctionType());
}

// The code generator does the same, but only if the shared return has no probe.
void give_tail_calls_their_own_return(BasicBlock &block) {
  auto *ret = dyn_cast<ReturnInst>(block.getTerminator());
  if (!ret || &*block.getFirstNonPHIOrDbgOrLifetime() != ret)
    return;
  for (BasicBlock *from : SmallVector<BasicBlock *>(predecessors(&block))) {
    Instruction *branch = from->getTerminator();
    if (!is_branch(branch) || branch->getNumSuccessors() != 1)
      continue;
    Value *returned = ret->getReturnValue();
    if (returned)
      returned = returned->DoPHITranslation(&block, from);
    for (Instruction &instruction : *from) {
      auto *call = dyn_cast<CallInst>(&instruction);
      if (call && next_real(call) == branch && can_return_result_of(call, returned) &&
          (!isa<IntrinsicInst>(call) || isa<MemIntrinsic>(call))) {
        FoldReturnIntoUncondBranch(ret, &block, from);
        break;
      }
    }
  }
}

// The linker keeps one copy for each executable or library.
Function *add_shared_function(Module *module, FunctionType *type, const Twine &name) {
  Function *function = Function::Create(type, GlobalValue::LinkOnceODRLinkage, name, module);
  function->setComdat(module->getOrInsertComdat(function->getName()));
  function->setVisibility(GlobalValue::HiddenVisibility);
  function->setUWTableKind(UWTableKind::Default);
  function->addFnAttr(Attribute::NoInline);
  function->addFnAttr(Attribute::NoUnwind);
  return function;
}

// Without a profile, the code generator lays out even the rarest blocks of a loop within it, so
// every slow path would cost its loop a jump.
bool move_rare_blocks_out_of_loops() {
  cl::Option *option = cl::getRegisteredOptions().lookup("force-loop-cold-block");
  return option && !option->getNumOccurrences() && !option->addOccurrence(0, option->ArgStr, "true");
}

void register_passes(PassBuilder &builder) {
  [[maybe_unused]] static bool once = move_rare_blocks_out_of_loops();
  auto add_last = [](ModulePassManager &passes, OptimizationLevel level, bool may_precede_link_time) {
    // Unoptimised code loses nothing by getting its probes early, and may get no later chance.
    passes.addPass(ProbePass(may_precede_link_time && level != OptimizationLevel::O0));
  };
#if LLVM_VERSION_MAJOR >= 20
  builder.registerOptimizerLastEPCallback(
      [=](ModulePassManager &passes, OptimizationLevel level, ThinOrFullLTOPhase phase) {
        add_last(passes, level,
                 phase == ThinOrFullLTOPhase::ThinLTOPreLink || phase == ThinOrFullLTOPhase::FullLTOPreLink);
      });
#else
  // Only the pipelines that run at link time lack a start.
  auto has_start = std::make_shared<bool>(false);
  builder.registerPipelineStartEPCallback([=](ModulePassManager &, OptimizationLevel) { *has_start = true; });
  builder.registerOptimizerLastEPCallback(
      [=](ModulePassManager &passes, OptimizationLevel level) { add_last(passes, level, *has_start); });
#endif
  builder.registerFullLinkTimeOptimizationLastEPCallback(
      [](ModulePassManager &passes, OptimizationLevel) { passes.addPass(ProbePass(false)); });
}

} // namespace

extern "C" {

PassPluginLibraryInfo llvmGetPassPluginInfo() {
  return {LLVM_PLUGIN_API_VERSION, "concord", LLVM_VERSION_STRING, register_passes};
}

bool concord_is_branch(Instruction *instruction) {
  return is_branch(instruction);
}

void concord_forget(FunctionAnalysisManager *analyses, Function *function) {
  analyses->invalidate(*function, PreservedAnalyses::none());
}

void concord_prepare(FunctionAnalysisManager *analyses, Function *function) {
  BasicBlock &entry = function->getEntryBlock();
  auto first_other = entry.getFirstNonPHIOrDbgOrAlloca();
  for (Instruction &instruction : make_early_inc_range(make_range(first_other, entry.end())))
    if (auto *alloca = dyn_cast<AllocaInst>(&instruction); alloca && alloca->isStaticAlloca())
      alloca->moveBefore(entry, entry.begin());
  for (BasicBlock &block : *function)
    give_tail_calls_their_own_return(block);
  concord_forget(analyses, function);
  auto &dominators = analyses->getResult<DominatorTreeAnalysis>(*function);
  auto &loops = analyses->getResult<LoopAnalysis>(*function);
  for (Loop *loop : loops.getLoopsInPreorder()) {
    if (!loop->getLoopPreheader() && !loop->getHeader()->isEHPad())
      InsertPreheaderForLoop(loop, &dominators, &loops, nullptr, false);
    // Splitting a landing pad would make the code larger.
    SmallVector<BasicBlock *> exits;
    loop->getExitBlocks(exits);
    if (none_of(exits, [](BasicBlock *exit) { return exit->isEHPad(); }))
      formDedicatedExitBlocks(loop, &dominators, &loops, nullptr, false);
  }
}

void concord_visit_loops(FunctionAnalysisManager *analyses, Function *function, void *state,
                         void (*visit)(void *, BasicBlock *preheader, BasicBlock *const *, size_t)) {
  auto outer_first = analyses->getResult<LoopAnalysis>(*function).getLoopsInPreorder();
  for (Loop *loop : reverse(outer_first))
    if (BasicBlock *preheader = loop->getLoopPreheader())
      visit(state, preheader, loop->getBlocks().data(), loop->getNumBlocks());
}

unsigned concord_max_trips(FunctionAnalysisManager *analyses, BasicBlock *header) {
  Function &function = *header->getParent();
  Loop *loop = analyses->getResult<LoopAnalysis>(function).getLoopFor(header);
  return analyses->getResult<ScalarEvolutionAnalysis>(function).getSmallConstantMaxTripCount(loop);
}

bool concord_has_fixed_trips(FunctionAnalysisManager *analyses, BasicBlock *header) {
  Function &function = *header->getParent();
  Loop *loop = analyses->getResult<LoopAnalysis>(function).getLoopFor(header);
  return analyses->getResult<ScalarEvolutionAnalysis>(function).getSmallConstantTripCount(loop);
}

bool concord_frame(Instruction *instruction, unsigned depth, Frame *frame) {
  const DILocation *location = instruction->getDebugLoc().get();
  for (; location && depth; --depth)
    location = location->getInlinedAt();
  if (!location)
    return false;
  DISubprogram *source = location->getScope()->getSubprogram();
  StringRef name = !location->getInlinedAt()          ? instruction->getFunction()->getName()
                   : source->getLinkageName().empty() ? source->getName()
                                                      : source->getLinkageName();
  StringRef file = location->getFilename();
  *frame = {location->getInlinedAt(), name.data(), name.size(), file.data(), file.size(),
            location->getLine()};
  return true;
}

Instruction *concord_first_real(BasicBlock *block) {
  return &*block->getFirstNonPHIOrDbgOrAlloca();
}

void concord_insert_assembly(Instruction *before, const char *text, size_t size) {
  IRBuilder<> builder(before);
  auto *type = FunctionType::get(builder.getVoidTy(), false);
  builder.CreateCall(InlineAsm::get(type, StringRef(text, size), "~{flags}", true))->setDoesNotThrow();
}

double concord_frequency(FunctionAnalysisManager *analyses, BasicBlock *block) {
  auto &frequencies = analyses->getResult<BlockFrequencyAnalysis>(*block->getParent());
  return double(frequencies.getBlockFreq(block).getFrequency()) /
         double(frequencies.getEntryFreq().getFrequency());
}

bool concord_is_library_function(FunctionAnalysisManager *analyses, Function *caller, Function *callee) {
  LibFunc which;
  return analyses->getResult<TargetLibraryAnalysis>(*caller).getLibFunc(*callee, which);
}

bool concord_is_tail_call(Instruction *instruction) {
  auto *call = dyn_cast<CallInst>(instruction);
  if (!call || call->isMustTailCall())
    return call;
  auto *ret = dyn_cast<ReturnInst>(next_real(call));
  return ret && can_return_result_of(call, ret->getReturnValue());
}

bool concord_has_only_direct_callers(Function *function) {
  return function->hasLocalLinkage() && !function->hasAddressTaken() &&
         all_of(function->users(), [](User *user) { return isa<CallBase>(user); });
}

bool concord_is_final(Function *function) {
  return function->hasExactDefinition();
}

Instruction *concord_insert_rare_block(Value *condition, Instruction *before) {
  MDNode *weights = MDBuilder(before->getContext()).createUnlikelyBranchWeights();
  return SplitBlockAndInsertIfThen(condition, before, false, weights);
}

void concord_promote_to_register(AllocaInst *variable) {
  DominatorTree dominators(*variable->getFunction());
  PromoteMemToReg(variable, dominators);
}

bool concord_is_cold(FunctionAnalysisManager *analyses, BasicBlock *block) {
  Function &function = *block->getParent();
  auto *profile = analyses->getResult<ModuleAnalysisManagerFunctionProxy>(function)
                      .getCachedResult<ProfileSummaryAnalysis>(*function.getParent());
  return function.hasOptSize() || function.hasFnAttribute(Attribute::Cold) ||
         shouldOptimizeForSize(block, profile, &analyses->getResult<BlockFrequencyAnalysis>(function),
                               PGSOQueryType::IRPass);
}

Function *concord_add_preserving_function(Module *module, const char *name, size_t size) {
  LLVMContext &context = module->getContext();
  Function *function =
      add_shared_function(module, FunctionType::get(Type::getVoidTy(context), false), StringRef(name, size));
  function->setCallingConv(CallingConv::PreserveMost);
  function->addFnAttr(Attribute::OptimizeForSize);
  ReturnInst::Create(context, BasicBlock::Create(context, "", function));
  return function;
}

void concord_require_symbol(Module *module, const char *name) {
  auto *symbol = cast<GlobalVariable>(module->getOrInsertGlobal(name, Type::getInt8Ty(module->getContext())));
  symbol->setVisibility(GlobalValue::HiddenVisibility);
  appendToUsed(*module, new GlobalVariable(*module, symbol->getType(), true,
                                           GlobalValue::InternalLinkage, symbol, "concord.pending"));
}

void concord_stop_requiring_symbol(Module *module, const char *name) {
  if (GlobalVariable *symbol = module->getNamedGlobal(name)) {
    symbol->replaceAllUsesWith(Constant::getNullValue(symbol->getType()));
    symbol->eraseFromParent();
  }
}

void concord_fail(Module *module, const char *message, size_t size) {
  module->getContext().emitError(StringRef(message, size));
}

void concord_add_note(Module *module, const char *name, const uint8_t *bytes, size_t size) {
  if (module->getNamedGlobal(name))
    return;
  Constant *data = ConstantDataArray::get(module->getContext(), ArrayRef(bytes, size));
  auto *note = new GlobalVariable(*module, data->getType(), true, GlobalValue::WeakODRLinkage, data, name);
  note->setComdat(module->getOrInsertComdat(name));
  note->setVisibility(GlobalValue::HiddenVisibility);
  note->setSection(".note.concord");
  note->setAlignment(Align(4));
  appendToUsed(*module, note);
}

} // extern "C"

// Each would take as long to compile by itself as all three do together.
#include "copies.cpp"
#include "unroll.cpp"
