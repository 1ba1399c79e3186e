"""How well a detector that has seen only our images does on real photographs."""
