# Two GenAI attributes that are newer than the release that the manifest pins.
groups:
  - id: registry.trajectory.newer_genai
    type: attribute_group
    display_name: Newer GenAI attributes
    brief: Defined by the GenAI conventions' own repository, which has no release yet.
    attributes:
      - id: gen_ai.usage.cache_write.input_tokens
        stability: development
        type: int
        brief: The input tokens that were written to the provider's cache.
        examples: [25]
      - id: gen_ai.request.reasoning.level
        stability: development
        type: string
        brief: How much reasoning was asked for.
        examples: ["low"]
