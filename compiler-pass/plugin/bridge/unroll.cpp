// Copies some of a loop's cycles. LLVM's own unroller can only copy a whole loop. This is part of bridge.cpp.

#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/SSAUpdater.h"

namespace {

bool can_copy(BasicBlock *block) {
  auto is_plain = [](Instruction &instruction) {
    if (instruction.isTerminator())
      return is_branch(&instruction) || isa<SwitchInst>(instruction);
    // No phi can merge a token with its copy. A coroutine has those until it is split.
    if (auto *call = dyn_cast<CallBase>(&instruction))
      return isa<IntrinsicInst>(call) && !call->getType()->isTokenTy() && !call->cannotDuplicate() &&
             !call->isConvergent();
    return true;
  };
  return !block->hasAddressTaken() && !block->isEHPad() && all_of(*block, is_plain);
}

// The phis of the copies know only of the edges between copies, and the back edges lead to the copy's own start.
void copy_cycles(ArrayRef<BasicBlock *> blocks, ValueToValueMapTy &map) {
  SmallVector<BasicBlock *> copies;
  for (BasicBlock *block : blocks) {
    copies.push_back(CloneBasicBlock(block, map, "", block->getParent()));
    copies.back()->moveBefore(blocks.front());
    map[block] = copies.back();
  }
  // A `restrict` pointer of an inlined function holds for one iteration only.
  SmallVector<MDNode *> scopes;
  identifyNoAliasScopesToClone(blocks, scopes);
  cloneAndAdaptNoAliasScopes(scopes, copies, blocks.front()->getContext(), "");
  remapInstructionsInBlocks(copies, map);
  for (BasicBlock *copy : copies)
    for (PHINode &phi : copy->phis())
      phi.removeIncomingValueIf(
          [&](unsigned edge) { return copy == copies.front() || !is_contained(copies, phi.getIncomingBlock(edge)); },
          false);
}

// Gives each use of `original` the value of whichever of the two ran last.
void merge_with_copy(Instruction *original, Instruction *copy) {
  SSAUpdater updater;
  updater.Initialize(original->getType(), original->getName());
  updater.AddAvailableValue(original->getParent(), original);
  updater.AddAvailableValue(copy->getParent(), copy);
  SmallVector<Use *> uses;
  for (Use &use : original->uses())
    if (isa<PHINode>(use.getUser()) || cast<Instruction>(use.getUser())->getParent() != original->getParent())
      uses.push_back(&use);
  for (Use *use : uses)
    updater.RewriteUse(*use);
  updater.UpdateDebugValues(original);
}

} // namespace

extern "C" bool concord_unroll(BasicBlock *const *first, size_t count) {
  ArrayRef blocks(first, count);
  if (!all_of(blocks, can_copy))
    return false;
  BasicBlock *header = blocks.front();
  SmallVector<BasicBlock *> entries(predecessors(header));
  SmallVector<Instruction *> originals;
  for (BasicBlock *block : blocks)
    append_range(originals, make_pointer_range(*block));
  ValueToValueMapTy map;
  copy_cycles(blocks, map);
  auto copy_of = [&](auto *original) {
    Value *copy = map.lookup(original);
    return copy ? cast<std::remove_pointer_t<decltype(original)>>(copy) : original;
  };

  // The copy's back edges and exits lead to where the originals' do.
  for (BasicBlock *block : blocks)
    for (auto [edge, next] : enumerate(successors(block)))
      if (next == header || !is_contained(blocks, next)) {
        copy_of(block)->getTerminator()->setSuccessor(edge, next);
        for (PHINode &phi : next->phis())
          phi.addIncoming(copy_of(phi.getIncomingValueForBlock(block)), copy_of(block));
      }
  // Every other edge to the header now leads to its copy.
  for (BasicBlock *from : entries) {
    from->getTerminator()->replaceSuccessorWith(header, copy_of(header));
    for (PHINode &phi : header->phis())
      copy_of(&phi)->addIncoming(phi.removeIncomingValue(from, false), from);
  }
  for (Instruction *original : originals)
    if (!original->use_empty())
      merge_with_copy(original, copy_of(original));
  return true;
}
