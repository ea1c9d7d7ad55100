#pragma once

// The files in monitor/page/, as the build has embedded them.
namespace tensorkeep::monitor {

extern const char* const kPageHtml;  // With an empty <style> and an empty <script> for these two.
extern const char* const kPageStyle;
extern const char* const kPageScript;

}  // namespace tensorkeep::monitor
