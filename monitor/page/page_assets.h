#pragma once

// The files in monitor/page/, as the build has embedded them.
namespace tensorkeep::monitor {

extern const char* const kPageHtml;  // Its <style> and its <script> are empty.
extern const char* const kPageStyle;
extern const char* const kPageScript;

}  // namespace tensorkeep::monitor
