AllCops:
  TargetRubyVersion: 2.7
  NewCops: enable
  SuggestExtensions: false
